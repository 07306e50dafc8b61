#!/bin/bash
python3 -m http.server 8080 --directory /app/site &
until (echo > /dev/tcp/127.0.0.1/8080) 2> /dev/null; do sleep 0.1; done
