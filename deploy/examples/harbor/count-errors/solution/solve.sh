#!/bin/bash
awk '$3 >= 500' /app/server.log | wc -l > /app/errors.txt
