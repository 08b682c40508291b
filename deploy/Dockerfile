# One image for the server and the sites. From the project's root:
#   docker build -t fedora-flwr -f deploy/Dockerfile .
FROM python:3.14-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends nginx-light \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
# PyPI's torch brings several GB of CUDA libraries, which these small networks do not need.
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend cpu \
        --constraints /src/constraints.txt /src
ENTRYPOINT ["fedora-flwr"]
