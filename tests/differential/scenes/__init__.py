"""Each scene plays one kind of client, and makes valid requests from what Kafka last told it."""

from .access import Acls, Logins, Quotas, Users
from .cluster import Cluster
from .groups import ClassicGroups, ConsumerGroups, MixedGroups
from .records import Records
from .settings import Settings
from .topics import Topics
from .transactions import NewTransactions, OldTransactions

# Those with the most states come twice.
SCENES = (
    *(Topics, Settings, Cluster, Acls, Quotas, Users, Logins, MixedGroups),
    *(Records, ClassicGroups, ConsumerGroups, OldTransactions, NewTransactions) * 2,
)
