container: 127.0.0.1:5000/acme/app:7
steps:
- run: echo hello
