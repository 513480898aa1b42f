# A server for the allowlist to allow and to deny. Its log shows which requests reached it.
services:
  upstream:
    image: python:3.13-slim
    pull_policy: never
    init: true
    command: [sh, -c, "cd /srv; echo hello > open; echo secret > closed; exec python3 -u -m http.server 80"]
    networks:
      default:
        aliases: [upstream.test]
