FROM python:3.11-slim

# Any other user can run it too, and on a read-only root: only /data is written to.
RUN useradd --create-home --uid 10001 chainrule \
    && chmod 755 /home/chainrule \
    && install -d -m 1777 /data

COPY pyproject.toml constraints.txt README.md /source/
COPY service /source/service
COPY workers /source/workers
COPY migrations /source/migrations
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source

USER 10001
WORKDIR /home/chainrule
ENV HOME=/home/chainrule \
    CHAINRULE_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/home/chainrule/kernels
# Containers then start in seconds. On another kind of processor they compile again.
RUN python -c "from chainrule.warm_up import warm_up; warm_up()"

EXPOSE 8000
CMD ["chainrule", "serve", "--host", "0.0.0.0"]
