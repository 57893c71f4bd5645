//! The one table of settings. It drives validation, defaults, `--set`, CreateTopics, the
//! requests that alter and describe settings, and the tables of `docs/configuration.md`.
//!
//! Names and types are Kafka's, and so are the ranges, but for a new topic's counts. So are the
//! defaults, but for the segments' sizes, the socket buffers, the replica counts, the cluster's
//! timeouts, a new group's delay and those of logins. `durability`, `broker.drain`,
//! `auto.replica.balance.*`, `log.scrub.*`, `connection.login.timeout.ms`, `peer.tls.mode`,
//! `http.allowed.hosts` and `metrics.max.series` are ours alone.

use dhara_replication::controller::{MAX_PARTITIONS_PER_COMMAND, MAX_REPLICATION_FACTOR};

use super::groups::{INTERVAL, INTERVAL_BOUNDS, SESSION, SESSION_BOUNDS};
use super::in_force::Source;
use super::kind::Kind::{
    self, AlwaysFalse, Bool, Counts, GzipLevel, Int, ListOf, Long, Name, OneOf, Ratio, Replicas,
    Text,
};

use super::security::{AUDIENCE, CLIENT_AUTH, ISSUER, JWKS, MECHANISMS, SASL_CLIENT_AUTH};

/// One setting, under all of its names.
#[derive(Debug)]
pub struct Setting {
    /// The name by which a topic overrides it.
    pub topic_name: Option<&'static str>,
    /// The name by which a group overrides it. No setting has both.
    pub group_name: Option<&'static str>,
    /// The name by which the broker sets it, or sets the default for topics or groups.
    pub broker_name: Option<&'static str>,
    /// More broker names for a time in milliseconds, in coarser units. The finest name that is set
    /// wins, and the default is reported under the coarsest.
    pub coarser_names: &'static [(&'static str, i64)],
    pub kind: Kind,
    pub default: &'static str,
    pub effect: Effect,
    /// When its broker name can be set. A topic's or a group's override can be at any time.
    pub timing: Timing,
    pub about: &'static str,
}

/// Whether a setting changes what the broker does. Every one is validated, stored and reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Works,
    /// It tunes a part of Kafka that has no counterpart here.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    AtStart,
    /// At the start, or live, and then the live value wins.
    Either(Reach),
    /// Only on a running cluster.
    Live(Reach),
}

/// For whom a live value can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// For one node, or for all that have no value of their own.
    Any,
    OneNode,
    Cluster,
}

impl Setting {
    /// Each broker name with the factor that turns its value into this setting's, finest first.
    pub fn broker_names(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let own = self.broker_name.map(|name| (name, 1));
        own.into_iter().chain(self.coarser_names.iter().copied())
    }

    /// The name by which a topic or a group overrides it, and what such a value is reported as.
    pub fn own_name(&self) -> Option<(&'static str, Source)> {
        let on_topic = self.topic_name.map(|name| (name, Source::Topic));
        on_topic.or(self.group_name.map(|name| (name, Source::Group)))
    }

    /// What the setting does, and whether it does so here.
    pub fn documentation(&self) -> String {
        let caveat = match self.effect {
            Effect::Works => "",
            Effect::None => " No effect.",
        };
        let is_default = self.own_name().is_some() && self.broker_name.is_some();
        let timing = match self.timing {
            Timing::AtStart if is_default => " The broker name needs a restart.",
            Timing::Either(Reach::Cluster) if is_default => {
                " The broker name is live only for the whole cluster."
            }
            Timing::Either(_) if is_default => "",
            Timing::AtStart => "",
            Timing::Either(Reach::Cluster) => " Also live, for the whole cluster.",
            Timing::Either(_) => " Also live.",
            Timing::Live(_) => " Live only.",
        };
        format!("{}{caveat}{timing}", self.about)
    }

    const fn set(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// The name of the default, which is live unless the row says otherwise.
    const fn on_broker(mut self, name: &'static str) -> Self {
        self.broker_name = Some(name);
        self.set(LIVE)
    }

    const fn or_in(mut self, coarser_names: &'static [(&'static str, i64)]) -> Self {
        self.coarser_names = coarser_names;
        self
    }

    const fn works(self, about: &'static str) -> Self {
        Self {
            effect: Effect::Works,
            about,
            ..self
        }
    }

    const fn ignored(self, about: &'static str) -> Self {
        Self {
            effect: Effect::None,
            about,
            ..self
        }
    }
}

/// The setting that a topic overrides by this name.
pub fn topic_setting(name: &str) -> Option<&'static Setting> {
    SETTINGS
        .iter()
        .find(|setting| setting.topic_name == Some(name))
}

const fn topic(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting {
        topic_name: Some(name),
        broker_name: None,
        ..broker(name, kind, default)
    }
}

const fn group(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting {
        group_name: Some(name),
        broker_name: None,
        ..broker(name, kind, default)
    }
}

const fn broker(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting {
        topic_name: None,
        group_name: None,
        broker_name: Some(name),
        coarser_names: &[],
        kind,
        default,
        effect: Effect::None,
        timing: Timing::AtStart,
        about: "",
    }
}

const fn int(min: i32) -> Kind {
    Int { min, max: i32::MAX }
}

const fn long(min: i64) -> Kind {
    Long { min }
}

/// The live setting that asks for one node to be emptied.
pub const DRAIN: &str = "broker.drain";

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
const DEMANDS: Kind = OneOf(&["required", "requested", "none"]);
const TIERED: &str = "Belongs to tiered storage.";
const SHARE: &str = "Belongs to share groups.";
const STREAMS: &str = "Belongs to Streams groups.";
const CLEANER: &str = "Sizes the buffers of Kafka's cleaner; see --memory.";
const LIVE: Timing = Timing::Either(Reach::Any);
const OWN_ALARM: &str = "Each transactional id has an alarm of its own.";
const THREADS: &str = "Sizes one of Kafka's thread pools; see --shards.";

/// Topic settings in order of name, then those of groups, then the broker's own.
#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    topic("cleanup.policy", ListOf(&["compact", "delete"]), "delete").on_broker("log.cleanup.policy")
        .works("With delete, old records expire. With compact, the latest record of each key is kept, and every record needs a key."),
    topic("compression.gzip.level", GzipLevel, "-1").on_broker("compression.gzip.level")
        .works("The level for recompressing to gzip."),
    topic("compression.lz4.level", Int { min: 1, max: 17 }, "9").on_broker("compression.lz4.level")
        .ignored("There is one level of lz4 here."),
    topic("compression.type", OneOf(CODECS), "producer").on_broker("compression.type")
        .works("The codec to store batches in. One that comes in another is recompressed."),
    topic("compression.zstd.level", Int { min: -131_072, max: 22 }, "3").on_broker("compression.zstd.level")
        .works("The level for recompressing to zstd."),
    topic("delete.retention.ms", long(0), "86400000").on_broker("log.cleaner.delete.retention.ms")
        .works("How long compaction keeps a tombstone."),
    topic("durability", OneOf(&["sync", "relaxed"]), "sync").on_broker("log.durability").set(Timing::AtStart)
        .works("With sync, an acknowledged record survives power loss. With relaxed, it survives the death of the process."),
    topic("errors.deadletterqueue.group.enable", Bool, "false")
        .ignored(SHARE),
    topic("file.delete.delay.ms", long(0), "60000").on_broker("log.segment.delete.delay.ms")
        .ignored("Kafka's pause before it unlinks a segment."),
    topic("flush.messages", long(1), NEVER).on_broker("log.flush.interval.messages")
        .ignored("Kafka's flush by count; see durability."),
    topic("flush.ms", long(0), NEVER).on_broker("log.flush.interval.ms").or_in(&[("log.flush.scheduler.interval.ms", 1)])
        .ignored("Kafka's flush by time; see durability."),
    topic("follower.replication.throttled.replicas", Replicas, "")
        .works("The replicas whose catch-up is throttled as they receive."),
    topic("index.interval.bytes", int(0), "4096").on_broker("log.index.interval.bytes")
        .ignored("The spacing of index entries, which is fixed here."),
    topic("leader.replication.throttled.replicas", Replicas, "")
        .works("The replicas whose catch-up is throttled as they send."),
    topic("local.retention.bytes", long(-2), "-2").on_broker("log.local.retention.bytes")
        .ignored(TIERED),
    topic("local.retention.ms", long(-2), "-2").on_broker("log.local.retention.ms")
        .ignored(TIERED),
    topic("max.compaction.lag.ms", long(1), NEVER).on_broker("log.cleaner.max.compaction.lag.ms")
        .works("The longest that a record waits for compaction."),
    topic("max.decompressed.message.bytes", Int { min: 1, max: 2_147_483_639 }, "2147483639").on_broker("max.decompressed.message.bytes")
        .ignored("Kafka's bound on decompression, which has a fixed bound here."),
    topic("max.message.bytes", int(0), "1048588").on_broker("message.max.bytes")
        .works("The largest batch, both as it is sent and as it is stored."),
    topic("message.timestamp.after.max.ms", long(0), "3600000").on_broker("log.message.timestamp.after.max.ms")
        .works("How far a CreateTime timestamp may lie ahead of the broker's clock."),
    topic("message.timestamp.before.max.ms", long(0), NEVER).on_broker("log.message.timestamp.before.max.ms")
        .works("How far a CreateTime timestamp may lie behind the broker's clock."),
    topic("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime").on_broker("log.message.timestamp.type")
        .works("Whose clock stamps a record: the producer's or the broker's."),
    topic("min.cleanable.dirty.ratio", Ratio, "0.5").on_broker("log.cleaner.min.cleanable.ratio")
        .works("The uncompacted share of a log at which compaction starts."),
    topic("min.compaction.lag.ms", long(0), "0").on_broker("log.cleaner.min.compaction.lag.ms")
        .works("How long a new record is safe from compaction."),
    topic("min.insync.replicas", int(1), "2").on_broker("min.insync.replicas").set(Timing::Either(Reach::Cluster))
        .works("The in-sync replicas that an acks=all write needs, but never more than the partition has. The default is 1 below three replicas."),
    topic("preallocate", Bool, "false").on_broker("log.preallocate")
        .ignored("Busy segments are always allocated ahead."),
    topic("remote.copy.lag.bytes", long(-1), "-1").on_broker("log.remote.copy.lag.bytes")
        .ignored(TIERED),
    topic("remote.copy.lag.ms", long(-1), "0").on_broker("log.remote.copy.lag.ms")
        .ignored(TIERED),
    topic("remote.log.copy.disable", Bool, "false")
        .ignored(TIERED),
    topic("remote.log.delete.on.disable", Bool, "false")
        .ignored(TIERED),
    topic("remote.storage.enable", AlwaysFalse, "false")
        .ignored(TIERED),
    topic("retention.bytes", long(i64::MIN), "-1").on_broker("log.retention.bytes")
        .works("The size that a partition is trimmed to; -1 for no limit."),
    topic("retention.ms", long(-1), "604800000").on_broker("log.retention.ms").or_in(&[("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)])
        .works("The age at which records expire; -1 for never."),
    // An eighth of Kafka's default, so that most data is sealed and can be spliced.
    topic("segment.bytes", int(1 << 20), "134217728").on_broker("log.segment.bytes")
        .works("The size at which a segment is sealed and the next one starts."),
    topic("segment.index.bytes", int(4), "10485760").on_broker("log.index.size.max.bytes")
        .ignored("Indexes grow with their segment."),
    topic("segment.jitter.ms", long(0), "0").on_broker("log.roll.jitter.ms").or_in(&[("log.roll.jitter.hours", HOUR_MS)])
        .ignored("Kafka's random shortening of segment.ms."),
    topic("segment.ms", long(1), "604800000").on_broker("log.roll.ms").or_in(&[("log.roll.hours", HOUR_MS)])
        .works("The age at which a segment is sealed."),
    topic("unclean.leader.election.enable", Bool, "false").on_broker("unclean.leader.election.enable").set(Timing::Either(Reach::Cluster))
        .works("Lets a replica that may lack committed records lead, when no other can."),

    group("consumer.assignment.interval.ms", int(0), "1000")
        .ignored("Kafka's pause between a group's assignments."),
    group("consumer.assignor.offload.enable", Bool, "true")
        .ignored("Moves Kafka's assignors to other threads."),
    group(INTERVAL, int(1), "5000").on_broker("group.consumer.heartbeat.interval.ms").set(Timing::AtStart)
        .works("How often a member of the new group protocol is asked to send a heartbeat."),
    group(SESSION, int(1), "45000").on_broker("group.consumer.session.timeout.ms").set(Timing::AtStart)
        .works("How long a silent member of the new protocol stays in its group."),
    group("share.auto.offset.reset", Name, "latest")
        .ignored(SHARE),
    group("share.heartbeat.interval.ms", int(1), "5000")
        .ignored(SHARE),
    group("share.isolation.level", OneOf(&["read_committed", "read_uncommitted"]), "read_uncommitted")
        .ignored(SHARE),
    group("share.record.lock.duration.ms", int(1000), "30000")
        .ignored(SHARE),
    group("share.session.timeout.ms", int(1), "45000")
        .ignored(SHARE),
    group("streams.heartbeat.interval.ms", int(1), "5000")
        .ignored(STREAMS),
    group("streams.num.standby.replicas", int(0), "0")
        .ignored(STREAMS),
    group("streams.session.timeout.ms", int(1), "45000")
        .ignored(STREAMS),

    broker("allow.everyone.if.no.acl.found", AlwaysFalse, "false")
        .works("With --authorize, what no ACL allows is denied."),
    broker("auto.create.topics.enable", Bool, "true")
        .works("Creates a missing topic when a client asks for its metadata."),
    broker("auto.leader.rebalance.enable", Bool, "true").set(Timing::Either(Reach::Cluster))
        .works("Gives a partition back to its first replica once that is in sync."),
    broker("auto.replica.balance.bytes.per.second", long(1), "67108864").set(LIVE)
        .works("The rate at which a node copies replicas for the moves that the controller starts itself."),
    broker("auto.replica.balance.enable", Bool, "true").set(Timing::Either(Reach::Cluster))
        .works("Moves replicas until the nodes have even shares. Those placed by hand stay."),
    broker("background.threads", int(1), "10").set(LIVE)
        .ignored(THREADS),
    broker(DRAIN, Bool, "false").set(Timing::Live(Reach::OneNode))
        .works("Moves every replica off one node; see dhara cluster drain."),
    broker("broker.rack", Name, "")
        .works("The node's rack or zone. A partition's replicas are spread over racks."),
    broker("broker.session.timeout.ms", int(100), "1500")
        .works("How long the controller waits for a silent node before it moves that node's leaderships."),
    broker("connection.failed.authentication.delay.ms", int(0), "100")
        .works("The pause before a client is told that its login has failed."),
    broker("connection.login.timeout.ms", int(1), "10000")
        .works("How long a client has for its TLS handshake and its SASL login together."),
    broker("connections.max.idle.ms", long(i64::MIN), "600000")
        .works("How long a connection may stay idle before it is closed."),
    broker("connections.max.reauth.ms", long(0), "0")
        .works("How long a SASL login lasts before the client must repeat it; 0 for no limit. A token's never outlasts the token."),
    broker("default.replication.factor", Int { min: 1, max: MAX_REPLICATION_FACTOR as i32 }, "3")
        .works("The replicas of a topic that is created without a count. With fewer than three voters, the default is their number."),
    broker("delete.topic.enable", Bool, "true")
        .works("Allows topics to be deleted."),
    broker("fetch.max.bytes", int(1024), "57671680")
        .works("The most that one fetch returns, unless its first batch is larger."),
    broker("follower.replication.throttled.rate", long(0), NEVER).set(Timing::Live(Reach::Any))
        .works("The bytes a second at which a node's throttled replicas catch up."),
    broker(INTERVAL_BOUNDS[1], int(1), "15000")
        .works("The longest heartbeat interval that a group may be given."),
    broker(SESSION_BOUNDS[1], int(1), "60000")
        .works("The longest session timeout that a group may be given."),
    broker("group.consumer.max.size", int(1), "2147483647")
        .works("The most members in a group of the new protocol."),
    broker(INTERVAL_BOUNDS[0], int(1), "5000")
        .works("The shortest heartbeat interval that a group may be given."),
    broker(SESSION_BOUNDS[0], int(1), "45000")
        .works("The shortest session timeout that a group may be given."),
    broker("group.initial.rebalance.delay.ms", int(0), "0")
        .works("How long an empty classic group waits for more members after each that joins."),
    broker("group.max.session.timeout.ms", int(1), "1800000")
        .works("The longest session timeout that a classic member may ask for."),
    broker("group.max.size", int(1), "2147483647")
        .works("The most members in a classic group."),
    broker("group.min.session.timeout.ms", int(1), "6000")
        .works("The shortest session timeout that a classic member may ask for."),
    broker("http.allowed.hosts", Text, "")
        .works("Further names, with commas between them, that the Host header of an HTTP request may have, as behind a proxy."),
    broker("leader.replication.throttled.rate", long(0), NEVER).set(Timing::Live(Reach::Any))
        .works("The bytes a second that a node's throttled replicas send to those catching up."),
    broker(SASL_CLIENT_AUTH, DEMANDS, "none")
        .works("As ssl.client.auth, for SASL_SSL listeners. The login still names the principal."),
    broker("log.cleaner.backoff.ms", long(0), "15000").set(LIVE)
        .works("The pause when there is nothing to compact."),
    broker("log.cleaner.dedupe.buffer.size", long(0), "134217728").set(LIVE)
        .ignored(CLEANER),
    broker("log.cleaner.enable", Bool, "true")
        .works("Allows compaction to run."),
    broker("log.cleaner.io.buffer.load.factor", Ratio, "0.9").set(LIVE)
        .ignored(CLEANER),
    broker("log.cleaner.io.buffer.size", int(0), "524288").set(LIVE)
        .ignored(CLEANER),
    broker("log.cleaner.io.max.bytes.per.second", Kind::Number, "1.7976931348623157E308").set(LIVE)
        .ignored("Compaction gives way to clients by itself."),
    broker("log.cleaner.threads", int(0), "1").set(LIVE)
        .ignored(THREADS),
    broker("log.retention.check.interval.ms", long(1), "300000")
        .works("The time between searches for expired segments."),
    broker("log.scrub.bytes.per.second", long(0), "16777216").set(LIVE)
        .works("The rate at which a node checks its stored batches. With 0, it checks only what a read fails on."),
    broker("log.scrub.interval.ms", long(1000), "600000").set(LIVE)
        .works("The least time from the beginning of one round of that to the next."),
    broker("max.connections", int(1), "2147483647").set(LIVE)
        .works("The most client connections to a node. Memory and descriptors may allow fewer."),
    broker("max.connections.per.ip", int(0), "2147483647").set(LIVE)
        .works("The most of those from one address."),
    broker("max.connections.per.ip.overrides", Counts, "").set(LIVE)
        .works("Addresses that have another limit than that."),
    broker("max.incremental.fetch.session.cache.slots", int(0), "1000")
        .works("The most fetch sessions that the broker remembers."),
    broker("max.request.partition.size.limit", int(1), "2000")
        .works("The most partitions in one page of DescribeTopicPartitions."),
    broker("metrics.max.series", Int { min: 0, max: 20_000 }, "2000")
        .works("The most partitions, and the most groups and their topics, that one node's metrics name."),
    broker("num.io.threads", int(1), "8").set(LIVE)
        .ignored(THREADS),
    broker("num.network.threads", int(1), "3").set(LIVE)
        .ignored(THREADS),
    broker("num.partitions", Int { min: 1, max: MAX_PARTITIONS_PER_COMMAND as i32 }, "1")
        .works("The partitions of a topic that is created without a count."),
    broker("num.recovery.threads.per.data.dir", int(1), "2").set(LIVE)
        .ignored(THREADS),
    broker("num.replica.fetchers", int(1), "1").set(LIVE)
        .ignored(THREADS),
    broker("offset.metadata.max.bytes", Int { min: 0, max: 32_767 }, "4096")
        .works("The longest text that may be committed with an offset."),
    broker("offsets.commit.timeout.ms", int(1), "5000")
        .works("How long a request to a coordinator waits for its records to commit."),
    broker("offsets.retention.check.interval.ms", int(1), "600000")
        .works("The time between searches for expired offsets."),
    broker("offsets.retention.minutes", int(1), "10080")
        .works("How long a group keeps the offsets of a topic that it no longer reads."),
    broker("offsets.topic.num.partitions", Int { min: 1, max: MAX_PARTITIONS_PER_COMMAND as i32 }, "50")
        .works("The partitions with which __consumer_offsets is created."),
    broker("offsets.topic.replication.factor", Int { min: 1, max: MAX_REPLICATION_FACTOR as i32 }, "3")
        .works("The replicas with which __consumer_offsets is created. With fewer than three voters, the default is their number."),
    // Only sealed segments are compacted, and a new coordinator reads all that is left.
    broker("offsets.topic.segment.bytes", int(1 << 20), "16777216")
        .works("The segment.bytes with which __consumer_offsets is created."),
    broker("peer.tls.mode", OneOf(&["accept", "dial", "require"]), "require")
        .works("With --peer-tls-ca, the step that a running cluster has reached in turning TLS on between its nodes."),
    broker("producer.id.expiration.check.interval.ms", int(1), "600000")
        .works("The time between searches for expired producers."),
    broker("producer.id.expiration.ms", int(1), "86400000").set(LIVE)
        .works("How long a partition remembers an idempotent producer that has stopped writing."),
    broker("replica.alter.log.dirs.io.max.bytes.per.second", long(0), NEVER).set(Timing::Live(Reach::Any))
        .ignored("Throttles moves between a node's disks."),
    broker("replica.lag.time.max.ms", long(100), "5000")
        .works("How long a follower may lag before it leaves the in-sync set."),
    broker("replica.selector.class", Name, "")
        .ignored("A consumer that names its rack is always sent to an in-sync replica there."),
    broker(MECHANISMS, ListOf(&["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN", "OAUTHBEARER"]), "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN,OAUTHBEARER")
        .works("The ways to log in. OAUTHBEARER is offered only if it has keys."),
    broker("sasl.kerberos.min.time.before.relogin", long(0), "60000").set(LIVE)
        .ignored("Belongs to Kerberos."),
    broker("sasl.oauthbearer.clock.skew.seconds", Int { min: 0, max: 86_400 }, "30")
        .works("How far a token's issuer may disagree about the time."),
    broker(AUDIENCE, Text, "")
        .works("A token must be meant for one of these, which commas part."),
    broker(ISSUER, Text, "")
        .works("A token must come from this issuer."),
    broker(JWKS, Text, "")
        .works("The JWKS file with the keys that sign tokens, as a path or a file: URL."),
    broker("sasl.oauthbearer.sub.claim.name", Text, "sub")
        .works("The claim that names a token's user."),
    broker("sasl.server.max.receive.size", Int { min: 1024, max: 524_288 }, "32768")
        .works("The largest request before a login."),
    broker("socket.receive.buffer.bytes", int(-1), "-1")
        .ignored("The kernel sizes socket buffers."),
    broker("socket.request.max.bytes", int(1), "104857600")
        .works("The largest request. A larger one closes its connection."),
    broker("socket.send.buffer.bytes", int(-1), "-1")
        .ignored("The kernel sizes socket buffers."),
    broker(CLIENT_AUTH, DEMANDS, "required")
        .works("With --tls-client-ca, whether a client of an SSL listener must show a certificate."),
    broker("ssl.endpoint.identification.algorithm", OneOf(&["https", ""]), "https")
        .works("Unless it is empty, a node's certificate must name the host that it advertises."),
    broker("super.users", Text, "")
        .works("Principals that ACLs do not bind, which semicolons part, such as User:admin;User:ops."),
    broker("transaction.abort.timed.out.transaction.cleanup.interval.ms", int(1), "10000")
        .ignored(OWN_ALARM),
    broker("transaction.max.timeout.ms", int(1), "900000")
        .works("The longest transaction.timeout.ms that a producer may ask for."),
    broker("transaction.remove.expired.transaction.cleanup.interval.ms", int(1), "3600000")
        .ignored(OWN_ALARM),
    broker("transaction.state.log.min.isr", int(1), "2")
        .works("The min.insync.replicas with which __transaction_state is created, if it has as many replicas."),
    broker("transaction.state.log.num.partitions", Int { min: 1, max: MAX_PARTITIONS_PER_COMMAND as i32 }, "50")
        .works("The partitions with which __transaction_state is created."),
    broker("transaction.state.log.replication.factor", Int { min: 1, max: MAX_REPLICATION_FACTOR as i32 }, "3")
        .works("The replicas with which __transaction_state is created. With fewer than three voters, the default is their number."),
    broker("transaction.state.log.segment.bytes", int(1 << 20), "16777216")
        .works("The segment.bytes with which __transaction_state is created."),
    broker("transactional.id.expiration.ms", int(1), "604800000")
        .works("How long a transactional id is kept after its last transaction."),
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_row_is_complete_and_unique() {
        let (mut own_names, mut broker_names) = (BTreeSet::new(), BTreeSet::new());
        for setting in SETTINGS {
            let default = setting.kind.normalize(setting.default);
            assert_eq!(default.as_deref(), Some(setting.default), "{setting:?}");
            assert!(setting.about.ends_with('.'), "{setting:?}");
            assert!(
                setting
                    .own_name()
                    .is_none_or(|(name, _)| own_names.insert(name)),
                "{setting:?}"
            );
            assert!(
                setting
                    .broker_names()
                    .all(|(name, _)| broker_names.insert(name)),
                "{setting:?}"
            );
        }
    }

    fn reference_row(setting: &Setting) -> String {
        let code = |text: &str| format!("`{text}`");
        let broker_names: Vec<_> = setting.broker_names().map(|(name, _)| code(name)).collect();
        let mut cells = Vec::from_iter(setting.own_name().map(|(name, _)| code(name)));
        cells.extend([
            broker_names.join(", "),
            if setting.default.is_empty() {
                "empty".to_owned()
            } else {
                code(setting.default)
            },
            setting.kind.to_string(),
            setting.documentation(),
        ]);
        format!("| {} |", cells.join(" | "))
    }

    #[test]
    fn the_reference_page_lists_exactly_this_table() {
        let page = include_str!("../../../docs/configuration.md");
        let (_, tables) = page
            .split_once("\n## Topic settings\n")
            .expect("the heading");
        let listed: Vec<_> = tables
            .lines()
            .filter(|line| line.starts_with("| `"))
            .collect();
        let expected: Vec<_> = SETTINGS.iter().map(reference_row).collect();
        assert!(
            listed == expected,
            "docs/configuration.md should list:\n{}",
            expected.join("\n")
        );
    }
}
