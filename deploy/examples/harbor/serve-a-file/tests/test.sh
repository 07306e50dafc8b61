#!/bin/bash
fetch='import urllib.request as web; print(web.urlopen("http://127.0.0.1:8080/hours.txt").read())'
python3 -c "$fetch" | grep "nine to five"
echo $((! $?)) > /logs/verifier/reward.txt
