# In the repository, after images/build-static:
#   podman build --file images/containers/seed.Containerfile --tag nodeseed-server dist
FROM scratch
COPY nodeseed-server /nodeseed-server
USER 65532:65532
# Unlike VOLUME, this makes the directory, and for that user.
WORKDIR /data
VOLUME /data
EXPOSE 9443
ENTRYPOINT ["/nodeseed-server"]
CMD ["--config", "/etc/nodeseed-server/seed.yaml", "--data-dir", "/data"]
