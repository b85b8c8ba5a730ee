container: debian:12
steps:
- run: echo hello
