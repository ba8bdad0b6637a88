"""Prints, as JSON, what cloud-init's own handlers make of each file in a folder, or what a YAML reader does."""

import json
import logging
import pathlib
import sys
import tempfile

import yaml
from cloudinit import handlers, helpers, user_data
from cloudinit.handlers.cloud_config import CloudConfigPartHandler


def effect(blob):
    paths = helpers.Paths({"cloud_dir": tempfile.gettempdir()})
    config, scripts, warnings = CloudConfigPartHandler(paths), [], []
    listener = logging.Handler(logging.WARNING)
    listener.emit = lambda record: warnings.append(record.getMessage())

    def handle(_data, name, payload, headers):
        if headers["Content-Type"] == "text/cloud-config":
            config.handle_part(None, "text/cloud-config", name, payload, "always", headers)
        else:
            scripts.append(payload)

    logging.getLogger().addHandler(listener)
    handlers.walk(user_data.UserDataProcessor(paths).process(blob), handle, {})
    logging.getLogger().removeHandler(listener)
    return {"config": config.cloud_buf or {}, "scripts": scripts, "warnings": warnings}


def read(path):
    blob = path.read_bytes()
    return {"config": yaml.safe_load(blob)} if path.suffix in (".bu", ".ign") else effect(blob)


json.dump({path.name: read(path) for path in pathlib.Path(sys.argv[1]).iterdir()}, sys.stdout, default=str)
