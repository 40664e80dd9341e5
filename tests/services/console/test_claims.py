"""The rule that turns a provider's claims into a name and roles, and the settings behind it."""

import json
import sys

import pytest

from headrace_console.sign_on.claims import admit, combined
from headrace_console.sign_on.setup import provider_in
from headrace_events.config.loading import load_settings, mistyped_variables
from headrace_events.config.oidc import RoleRule
from headrace_model.errors import Forbidden, UsageError

ADA = {"sub": "u1", "email": "ada@example.com", "email_verified": True}
RULES = [
    RoleRule("groups", "staff", "viewer"),
    RoleRule("groups", "shop-readers", "viewer", "shop"),
    RoleRule("groups", "shop", "operator", "shop"),
    RoleRule("groups", "hr", "admin", "hr"),
    RoleRule("groups", "platform", "admin"),
]
ROLES = [{"claim": "groups", "value": "staff", "role": "viewer"}]
SETTINGS = {"oidc_issuer": "https://login.example", "oidc_client_id": "a", "oidc_roles": ROLES}


def grants(claims, *rules):
    try:
        return [str(each) for each in admit(ADA | claims, rules or RULES, "email")[1]]
    except Forbidden:
        return []


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["staff"], ["viewer"]),
        ("staff", ["viewer"]),
        (["staff", "platform", "shop"], ["admin"]),
        (["shop", "shop-readers"], ["operator of shop"]),
        (["staff", "shop-readers"], ["viewer"]),
        (["shop", "staff"], ["viewer", "operator of shop"]),
        (["hr", "shop"], ["operator of shop", "admin of hr"]),
        *((other, []) for other in ([], None, "ex-staff", ["Staff"], {"staff": 0}, [["staff"]])),
    ],
)
def test_a_role_in_one_project_never_widens_to_another(groups, expected):
    assert grants({"groups": groups}) == expected


@pytest.mark.parametrize(
    ("claim", "value", "claims", "matches"),
    [
        ("email", "Ada@Example.com", {}, True),
        ("email", "da@example.com", {}, False),
        ("email", "@example.com", {}, True),
        ("email", "@example.com", {"email": "ada@notexample.com"}, False),
        ("email", "@example.com", {"email": "ada@example.com.other.example"}, False),
        ("email", "kim@example.com", {"email": "\N{KELVIN SIGN}im@example.com"}, False),
        ("email", "@example.com", {"email_verified": "true"}, True),
        *(
            ("email", "@example.com", {"email_verified": it}, False)
            for it in (False, "false", None)
        ),
        ("phone_number", "+1", {"phone_number": "+1"}, False),
        ("realm_access.roles", "ops", {"realm_access": {"roles": ["ops"]}}, True),
        ("realm_access.roles", "ops", {"realm_access": "ops"}, False),
        ("access.my.app.roles", "ops", {"access": {"my.app": {"roles": ["ops"]}}}, True),
        ("https://example.com/roles", "ops", {"https://example.com/roles": ["ops"]}, True),
        ("is_staff", True, {"is_staff": True}, True),
        ("is_staff", True, {"is_staff": False}, False),
        ("team", "7", {"team": 7}, True),
    ],
)
def test_what_a_rule_matches(claim, value, claims, matches):
    assert bool(grants(claims, RoleRule(claim, value, "viewer"))) == matches


@pytest.mark.parametrize(
    ("claim", "claims", "name"),
    [
        ("email", {}, "ada@example.com"),
        ("email", {"email_verified": False}, "u1"),
        ("upn", {"upn": "ada"}, "ada"),
        *(("upn", {"upn": it}, "u1") for it in ("token ci", "a\nb", "", " a", ["a"], "a" * 256)),
    ],
)
def test_a_name_that_cannot_be_trusted_gives_way_to_the_subject(claim, claims, name):
    assert admit(ADA | {"groups": "staff"} | claims, RULES, claim)[0] == name


def test_a_proof_counts_only_for_the_address_that_it_came_with():
    assert combined({"email": "ada@example.com"}, ADA)["email_verified"] is True
    assert not combined({"email": "boss@example.com"}, ADA)["email_verified"]
    assert not combined({"email_verified": True}, {"email": "boss@example.com"})["email_verified"]


def test_a_refusal_names_the_claim_that_is_missing_and_no_rule():
    with pytest.raises(Forbidden, match="The provider sent no claim 'groups'") as refusal:
        admit(ADA, RULES, "email")
    assert "platform" not in str(refusal.value)


def test_rules_come_from_the_file_or_as_json(tmp_path, monkeypatch):
    text = 'oidc_roles = [{claim = "groups", value = "hr", role = "admin", project = "hr"}]'
    (tmp_path / "headrace.toml").write_text(text)
    assert load_settings(tmp_path).oidc_roles == (RULES[3],)
    monkeypatch.setenv("HEADRACE_OIDC_ROLES", json.dumps(ROLES))
    assert load_settings(tmp_path).oidc_roles == (RULES[0],)


@pytest.mark.parametrize(
    ("changed", "error"),
    [
        ({"oidc_issuer": "http://login.example"}, "must be an https:// URL"),
        ({"oidc_issuer": "https://a:hunter2@login.example"}, "with no login"),
        ({"oidc_issuer": "https://login.example:port"}, "must be an https:// URL"),
        ({"oidc_roles": "staff=admin"}, "must be a list of rules"),
        ({"oidc_roles": [ROLES[0] | {"role": "root"}]}, "'root'"),
        ({"oidc_roles": [ROLES[0] | {"projects": "shop"}]}, "unknown field `projects`"),
        ({"oidc_roles": [ROLES[0] | {"project": ""}]}, "name of a project"),
        ({"oidc_roles": [ROLES[0] | {"value": ""}]}, "length"),
        ({"oidc_roles": [ROLES[0] | {"value": "*@example.com"}]}, "write '@example.com'"),
        ({"oidc_roles": [ROLES[0] | {"claim": "email", "value": "a.example"}]}, "'@a.example'"),
        ({"oidc_roles": [ROLES[0] | {"claim": "upn", "value": "@a.example"}]}, "only in .*'email'"),
        ({"oidc_roles": []}, "also needs oidc_roles"),
        ({"oidc_issuer": None}, "also needs oidc_issuer"),
        ({"oidc_session": "90d"}, "from 1s to 30d"),
        ({"oidc_client_secret": "hunter2"}, "HEADRACE_SECRET_OIDC_CLIENT_SECRET"),
    ],
)
def test_bad_settings_are_refused(changed, error):
    with pytest.raises(UsageError, match=error) as refusal:
        provider_in(load_settings(**SETTINGS | changed))
    assert "hunter2" not in str(refusal.value)


def test_a_client_secret_in_the_wrong_variable_gets_a_warning(monkeypatch):
    monkeypatch.setenv("HEADRACE_OIDC_CLIENT_SECRET", "hunter2")
    (warning,) = mistyped_variables()
    assert warning.endswith("Did you mean HEADRACE_SECRET_OIDC_CLIENT_SECRET?")


def test_the_extra_is_needed_only_with_the_settings(monkeypatch):
    monkeypatch.setitem(sys.modules, "headrace_console.sign_on.provider", None)
    assert provider_in(load_settings()) is None
    with pytest.raises(UsageError, match="the 'oidc' extra"):
        provider_in(load_settings(**SETTINGS))
