"""Why episodes were lost: what each shows (`clues`), which are alike (`wording`, `groups`), and their `names`."""
