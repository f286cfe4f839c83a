# The image for cronjob.yaml. requirements.txt pins pytest-gpuaccept.
FROM python:3.15-slim
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home retest
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY retest /usr/local/bin/
USER 1000
