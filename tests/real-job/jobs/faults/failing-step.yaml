container: debian:12
steps:
- run: exit 3
