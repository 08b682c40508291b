# Build the image from deploy/Dockerfile, then: OWNER="$(id -u):$(id -g)" docker compose up -d
services:
  {{ role }}:
    image: fedora-flwr
    pull_policy: never
    command: [deploy, {{ role }}, /bundle]
    user: ${OWNER:?set OWNER to the uid:gid that owns this directory}
    environment:
      HOME: /bundle/state
    volumes:
      - .:/bundle
    working_dir: /bundle
    network_mode: host
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
