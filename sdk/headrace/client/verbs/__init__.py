"""Every verb of the clients, by what it acts on. To add one, declare it in its subject's class.

A verb on which a service acts (cancel, approve, repair, pause ...) is a request on that service's
topic. The service answers it, and audits it in the transaction that carries it out. The answer to
a start or a backfill is its runs' first status, as the request may wait on the bus for a planner.

No service acts on a deploy, a variable, a token, an asset update, a record or a dead letter: the
write itself is the change, so the client audits it.
"""

from headrace.client.verbs.approvals import ApprovalVerbs
from headrace.client.verbs.assets import AssetVerbs
from headrace.client.verbs.backfills import BackfillVerbs
from headrace.client.verbs.backups import BackupVerbs
from headrace.client.verbs.bulk import BulkVerbs
from headrace.client.verbs.deployments import DeploymentVerbs
from headrace.client.verbs.doctor import DoctorVerbs
from headrace.client.verbs.installation import InstallationVerbs
from headrace.client.verbs.repairs import RepairVerbs
from headrace.client.verbs.runs import RunVerbs
from headrace.client.verbs.starts import StartVerbs
from headrace.client.verbs.tokens import TokenVerbs
from headrace.client.verbs.topics import TopicVerbs
from headrace.client.verbs.variables import VariableVerbs
from headrace.client.verbs.workflows import WorkflowVerbs


class Verbs(
    ApprovalVerbs,
    AssetVerbs,
    BackfillVerbs,
    BackupVerbs,
    BulkVerbs,
    DeploymentVerbs,
    DoctorVerbs,
    InstallationVerbs,
    RepairVerbs,
    StartVerbs,
    RunVerbs,
    TokenVerbs,
    TopicVerbs,
    VariableVerbs,
    WorkflowVerbs,
):
    pass
