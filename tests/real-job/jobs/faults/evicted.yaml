container: debian:12
steps:
- run: head -c 5000000 /dev/zero >/scratch/big; sleep 150
