# `release/build` builds this, from a folder that has the static binary.
FROM scratch
COPY stsplan /usr/local/bin/stsplan
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["stsplan"]
CMD ["controller"]
