# Kafka, a feed of flight departures, and the engine, whose page is at http://localhost:8000.
# The page asks for the token: URNSTREAM_TOKEN, or "demo" if that is not set. To see the rows:
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server kafka:19092 --topic forecasts --isolation-level read_committed
services:
  kafka:
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      # Healthy once the input topic exists, which the engine needs.
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic flights
      interval: 10s
      timeout: 20s
      retries: 12

  feed:
    build: .
    entrypoint: ["python", "examples/feed.py", "kafka:19092", "flights"]
    depends_on:
      kafka: { condition: service_healthy }

  engine:
    build: .
    command: >-
      run kafka://kafka:19092/flights -c config/flights.toml
      -o kafka://kafka:19092/forecasts --state /data/state
      --quotes --serve 8000 --host 0.0.0.0 --log-format json
    environment:
      URNSTREAM_TOKEN: ${URNSTREAM_TOKEN:-demo}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 2m
    volumes: ["state:/data", "kernels:/cache"]
    restart: on-failure
    depends_on:
      kafka: { condition: service_healthy }

volumes:
  kafka:
  kernels:
  state:
