# scripts/image.sh fills rootfs/ with the binary and the C libraries that it loads. There is no shell.
FROM scratch
COPY rootfs/ /
ENV PATH=/bin LD_LIBRARY_PATH=/lib
USER 65532:65532
ENTRYPOINT ["/bin/kubecast"]
LABEL org.opencontainers.image.title=kubecast
