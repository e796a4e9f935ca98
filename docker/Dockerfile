# From the project folder:
#   docker build -f docker/Dockerfile -t wsi-pipeline:cpu .
#   docker build -f docker/Dockerfile -t wsi-pipeline:cuda --build-arg TORCH_BUILD=cu132 .
# PyTorch's CUDA wheels bring their own libraries, so both images have one base and the host needs only its driver.
# ONNX Runtime has no build for Python 3.15.
FROM python:3.14-slim-trixie

ARG TORCH_BUILD=cpu
ARG TORCH_VERSION=2.16.0
ARG TORCHVISION_VERSION=0.29.2
RUN pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH_BUILD}" \
    "torch==${TORCH_VERSION}" "torchvision==${TORCHVISION_VERSION}"

COPY . /src
# The project's own versions are set in pyproject.toml. The dicom extra would need g++, which this image lacks.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[serve]" \
    && useradd --create-home --uid 1000 wsi \
    && install -d -o wsi -g wsi /data

USER 1000
WORKDIR /data
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
ENTRYPOINT ["wsi-pipeline"]
CMD ["serve", "--slides", "/slides", "-o", "/data/results", "--host", "0.0.0.0"]
