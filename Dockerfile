# Not run: no container engine was at hand to build this. The wheel that it installs is checked in CI.
#
#   docker build -t seekgate .
#   docker run -p 8787:8787 -e SEEKGATE_API_KEY -e OPENAI_API_KEY -v seekgate:/data seekgate
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/seekgate \
    && /opt/seekgate/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
RUN useradd --uid 10001 --home-dir /data --create-home seekgate
COPY --from=build /opt/seekgate /opt/seekgate
ENV PATH=/opt/seekgate/bin:$PATH PYTHONUNBUFFERED=1

# The default SQLite store lies in the user's home.
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8787

# http.client ignores the proxy variables, which are meant for outbound requests.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["seekgate"]
CMD ["serve", "--host", "0.0.0.0"]
