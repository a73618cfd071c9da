# After ./dev image:  MODELS=/path/to/repository docker compose -f deploy/container/compose.yaml up
name: quern
services:
  quern:
    image: quern:0.1.0
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    volumes:
      - ${MODELS:?the folder of your models}:/models:ro
      - data:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    # Longer than --drain-time.
    stop_grace_period: 45s
    restart: unless-stopped
volumes:
  data:
