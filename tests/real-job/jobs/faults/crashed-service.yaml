container: debian:12
services:
  redis: {image: "redis:7"}
steps:
- run: sleep 8; exit 1
