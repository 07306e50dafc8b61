"""MuSiQue: questions that take two to four passages."""
