# From the root of the checkout: docker build -f deploy/Dockerfile -t oddwatch:local .
FROM python:3.15-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# PyPI's torch brings several GB of CUDA libraries, so the CPU build goes in first.
RUN python -m venv /opt/oddwatch \
    && /opt/oddwatch/bin/pip install --index-url https://download.pytorch.org/whl/cpu torch
COPY . /src
RUN /opt/oddwatch/bin/pip install /src \
    && rm -rf /opt/oddwatch/lib/python3.15/site-packages/torch/include \
              /opt/oddwatch/lib/python3.15/site-packages/torch/test
# For this processor. On another kind, the first start compiles again.
RUN NUMBA_CACHE_DIR=/opt/oddwatch/compiled /opt/oddwatch/bin/oddwatch compile

FROM python:3.15-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin oddwatch
COPY --from=build /opt/oddwatch /opt/oddwatch
# numba needs a writable cache. With a read-only root, mount /tmp: nothing else is written.
ENV PATH=/opt/oddwatch/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    ODDWATCH_METRICS_HOST=0.0.0.0 \
    ODDWATCH_METRICS_PORT=9750
USER 10001:10001
EXPOSE 9750
HEALTHCHECK --interval=30s --timeout=10s --start-period=2m \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['ODDWATCH_METRICS_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["oddwatch"]
CMD ["run"]
