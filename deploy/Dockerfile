# Takes the place of the image tensorflow/serving. At the top of a clone:
#
#     docker build --file deploy/Dockerfile --tag tfc-serving .

FROM python:3.11-bookworm AS build
COPY . /src
RUN python -m venv /opt/venv && /opt/venv/bin/pip install '/src[serve,remote]'
RUN /opt/venv/bin/tfc install --dest /opt/libtensorflow

FROM python:3.11-slim-bookworm
COPY --from=build /opt /opt
ENV PATH=/opt/venv/bin:$PATH TFC_LIBRARY=/opt/libtensorflow TFC_HOME=/tmp/tfc
ENV MODEL_NAME=model MODEL_BASE_PATH=/models
USER 65534
EXPOSE 8500 8501
# The container's arguments come last, so they override these.
ENTRYPOINT ["sh", "-c", "exec tfc model-server --host=0.0.0.0 --port=8500 --rest_api_port=8501 \
--model_name=\"$MODEL_NAME\" --model_base_path=\"$MODEL_BASE_PATH/$MODEL_NAME\" \"$@\"", "tfc"]
