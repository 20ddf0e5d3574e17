# scripts/image.sh fills rootfs/ with the binary and the C libraries that it loads. There is no shell.
FROM scratch
COPY rootfs/ /
ENV PATH=/bin LD_LIBRARY_PATH=/lib
# With an arena for each thread, glibc keeps the most that each has ever held, so memory creeps up.
ENV MALLOC_ARENA_MAX=1
USER 65532:65532
ENTRYPOINT ["/bin/kubecast"]
LABEL org.opencontainers.image.title=kubecast
