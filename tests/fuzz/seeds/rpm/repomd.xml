<repomd><data type="primary"><checksum type="sha256">00</checksum><location href="repodata/primary.xml"/></data></repomd>
