# In the repository's root: docker build -f examples/serving/Dockerfile -t embeddings .
FROM python:3.11-bookworm AS build
WORKDIR /penlight
COPY pyproject.toml CMakeLists.txt README.md LICENSE ./
COPY csrc csrc
COPY src src
COPY alias alias
RUN pip wheel --no-deps --wheel-dir /wheels . ./alias

FROM python:3.11-slim-bookworm
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir /wheels/*.whl sentence-transformers gunicorn
RUN useradd --create-home app
USER app
WORKDIR /home/app
COPY examples/serving/app.py .
# This downloads the model into the image.
RUN python -c "import app"
ENV HF_HUB_OFFLINE=1
EXPOSE 8000
CMD ["gunicorn", "--bind", "0.0.0.0:8000", "--preload", "app:application"]
