FROM python:3.12-slim
WORKDIR /app
RUN mkdir site && echo "Open from nine to five." > site/hours.txt
