# From the checkout's root: docker build -f deploy/Dockerfile -t oncegate .
ARG PYTHON_VERSION=3.15

FROM docker.io/library/python:${PYTHON_VERSION}-slim AS build
WORKDIR /src
COPY requirements.txt ./
RUN python3 -m venv /opt/oncegate \
    && /opt/oncegate/bin/pip install --no-cache-dir --only-binary=:all: -r requirements.txt
COPY . ./
RUN /opt/oncegate/bin/pip install --no-cache-dir -c requirements.txt .

FROM docker.io/library/python:${PYTHON_VERSION}-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/oncegate --shell /usr/sbin/nologin oncegate \
    && install -d -o oncegate -g oncegate -m 700 /var/lib/oncegate
COPY --from=build /opt/oncegate /opt/oncegate
ENV PATH=/opt/oncegate/bin:$PATH
USER 10001:10001
# Without ONCEGATE_DATABASE_URL, the SQLite file is created here.
WORKDIR /var/lib/oncegate
VOLUME /var/lib/oncegate
EXPOSE 8000

# Not /readyz, because a restart cannot fix a database outage. Not urlopen, which uses http_proxy.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python3", "-I", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=4); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["oncegate", "serve", "--bind", "0.0.0.0:8000"]
