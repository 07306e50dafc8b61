"""Credentials, TLS, and what a spec may name on the bus."""

import base64
import contextlib
import json
import os
import shutil
import subprocess

import nkeys
import pytest

import waystate
from harness.support import Cluster, cli, need


@pytest.mark.slow
def test_tls_with_a_client_certificate_and_a_password(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    openssl = need(shutil.which("openssl"), "openssl")
    subprocess.run([openssl, *make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    flags = [
        "--tlsverify",
        "--tlscert",
        cert,
        "--tlskey",
        key,
        "--tlscacert",
        cert,
        "--user=me",
        "--pass=s3cret",
    ]
    with contextlib.closing(Cluster(tmp_path, flags)) as cluster:
        for settings, said in (
            ({}, "WAYSTATE_NATS_CA"),
            ({"CA": cert}, "WAYSTATE_NATS_CERT"),
            ({"CERT": cert, "KEY": key, "USER": "me", "PASSWORD": "wrong"}, "refused the credentials"),
        ):
            for name, value in settings.items():
                monkeypatch.setenv(f"WAYSTATE_NATS_{name}", str(value))
            result = cli("status", "--server", cluster.url)
            assert result.returncode == 1 and said in result.stderr and result.stderr.count("\n") == 1
        monkeypatch.setenv("WAYSTATE_NATS_PASSWORD", "s3cret")
        (runner,) = cluster.serve("runner")
        cluster.stop_nats()
        cluster.start_nats()
        assert waystate.run(agent="expert", server=cluster.url).success_rate == 1
        assert "s3cret" not in runner.log.read_text()


def test_a_token_is_taken_and_a_server_without_tls_is_refused_when_tls_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYSTATE_NATS_TOKEN", "s3cret\n")
    with contextlib.closing(Cluster(tmp_path, ["--auth=s3cret"])) as cluster:
        assert waystate.status(server=cluster.url).server == cluster.url
        with pytest.raises(waystate.WaystateError, match="does not offer it"):
            waystate.status(server=cluster.url.replace("nats:", "tls:"))


def test_a_credentials_file_is_taken(tmp_path, monkeypatch):
    def key(kind):
        return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))

    def token(issuer, subject, kind, **claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
        parts = (
            {"typ": "JWT", "alg": "ed25519-nkey"},
            body | {"nats": {"type": kind, "version": 2, **claims}},
        )
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + encoded(issuer.sign(signed))).decode()

    operator, user = key(nkeys.PREFIX_BYTE_OPERATOR), key(nkeys.PREFIX_BYTE_USER)
    system, account = key(nkeys.PREFIX_BYTE_ACCOUNT), key(nkeys.PREFIX_BYTE_ACCOUNT)
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        system.public_key.decode(): token(operator, system, "account"),
        account.public_key.decode(): token(operator, account, "account", limits=limits),
    }
    config = {"operator": token(operator, operator, "operator"), "resolver": "MEMORY"}
    config |= {"system_account": system.public_key.decode(), "resolver_preload": accounts}
    (tmp_path / "nats.conf").write_text(json.dumps(config, indent=1))
    sections = {"NATS USER JWT": token(account, user, "user", **free), "USER NKEY SEED": user.seed.decode()}
    text = "".join(
        f"-----BEGIN {name}-----\n{body}\n------END {name}------\n" for name, body in sections.items()
    )
    with contextlib.closing(Cluster(tmp_path, ["-c", tmp_path / "nats.conf"])) as cluster:
        assert "refused the credentials" in cli("status", "--server", cluster.url).stderr
        monkeypatch.setenv("WAYSTATE_NATS_CREDS", str(creds := tmp_path / "user.creds"))
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
            creds.write_text(saved)
            assert waystate.status(server=cluster.url).server == cluster.url
        creds.write_text("something else")
        with pytest.raises(waystate.BadInput, match="WAYSTATE_NATS_CREDS"):
            waystate.status(server=cluster.url)


def test_a_spec_names_files_only_under_the_data_root(cluster, tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "inside.txt").write_text("A page.")
    (tmp_path / "outside.txt").write_text("A secret.")
    (root / "link.txt").symlink_to(tmp_path / "outside.txt")
    cluster.serve("runner", "proposer", "realizer", "validator", flags=[f"--data-root={root}"])
    spec = {f"{role}.implementation": "instant" for role in ("proposer", "realizer", "validator")}
    spec |= {"env": "reader", "horizon": 1, "sdp.replans": 0, "data": "inside.txt"}
    run = waystate.run(spec, server=cluster.url)
    assert waystate.events(run.episodes[0].id, server=cluster.url)[1].reset.observation.text == "A page."
    paths = ["../outside.txt", str(tmp_path / "outside.txt"), "link.txt"]
    for changes in [*({"data": path} for path in paths), {"validator.nli_model": str(tmp_path)}]:
        with pytest.raises(waystate.BadInput, match="outside this service's --data-root"):
            waystate.run(spec | changes, server=cluster.url)
    for changes in ({"env": "os:system"}, {"validator.implementation": "os:system"}):
        with pytest.raises(waystate.BadInput, match="unknown"):
            waystate.run(spec | changes, server=cluster.url)


def test_a_spec_cannot_send_the_servers_key_to_a_url_of_its_own(cluster, model, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "s3cret")
    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}"])
    for url, key in ((None, "Bearer s3cret"), (model.url.replace("/v1", "/theirs"), None)):
        waystate.run(agent="react", horizon=1, base_url=url, server=cluster.url)
        assert model.headers[-1].get("Authorization") == key
