# Every service and one Kafka broker, on one machine. See docs/reference/platform/deployment.md.
name: headrace

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    HEADRACE_BUS: kafka://kafka:19092
  depends_on:
    kafka:
      condition: service_healthy
  restart: unless-stopped
  read_only: true
  # The volume is one container's own, and only a cache.
  volumes: [/home/headrace]
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection("127.0.0.1:8080"); c.request("GET", "/healthz"); exit(c.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  trigger:
    <<: *service
    command: [serve, trigger, --host, 0.0.0.0, --port, "8080"]
  planner:
    <<: *service
    command: [serve, planner, --host, 0.0.0.0, --port, "8080"]
  dispatcher:
    <<: *service
    command: [serve, dispatcher, --host, 0.0.0.0, --port, "8080"]
  notifier:
    <<: *service
    command: [serve, notifier, --host, 0.0.0.0, --port, "8080"]
  runner:
    <<: *service
    command: [serve, runner, --host, 0.0.0.0, --port, "8080", --slots, "4"]
    # An idle runner stops at once. A busy one gets this long to finish its tasks.
    stop_grace_period: 1h
  console:
    <<: *service
    command: [serve, console, --host, 0.0.0.0, --port, "8080", --no-link]
    ports: ["127.0.0.1:8470:8080"]

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    # On loopback only: it has no sign-in, and whoever can write to it can run code on the runners.
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,SERVICES://0.0.0.0:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,SERVICES://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,SERVICES:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "4"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "4"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

volumes:
  kafka:
