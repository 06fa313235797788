//! The words that say what a tool does. Nothing here belongs to one server.

use std::collections::HashMap;
use std::sync::LazyLock;

/// What a verb does to its object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verb {
    /// Looks at it.
    Reads,
    /// Works something out, and usually keeps nothing.
    Computes,
    /// Changes it in a way that is easily undone.
    Adjusts,
    /// Makes it; the object decides whether that can be taken back.
    Creates,
    /// Replaces part of it; the object decides whether anything is lost.
    Edits,
    /// Sets off something that the name does not describe.
    Starts,
    /// Can't be undone, but the word is a noun too: `get_merge_request`.
    Commits,
    /// Can't be undone, and the word means nothing else.
    Destroys,
}

const VERBS: [(Verb, &str); 8] = [
    (
        Verb::Reads,
        "get list read search find fetch show describe view lookup retrieve query inspect count browse peek
         ls cat grep glob tail stat exists whoami ping diff blame explain mget hget hgetall hkeys hexists lrange llen
         smembers scard zrange zscore xrange ttl",
    ),
    (
        Verb::Computes,
        "check validate verify analyze analyse compare calculate compute estimate preview simulate summarize summarise
         parse lint translate extract detect suggest recommend scan explore discover download wait poll echo
         geocode aggregate measure identify think look locate filter scrape crawl research help determine return",
    ),
    (
        Verb::Adjusts,
        "assign unassign attach detach link unstar star pin unpin mark label tag untag toggle enable pause resume
         unarchive convert fill emulate reopen resolve unresolve dismiss snooze mute unmute follow unfollow watch unwatch subscribe
         unsubscribe move rename reorder reprioritize sort transition switch select checkout stash stage unstage commit
         navigate hover scroll resize focus open close connect disconnect reconnect refresh lock unlock acknowledge
         react bookmark pull increment decrement incr decr",
    ),
    (
        Verb::Creates,
        "create add new insert append make register generate draft copy clone duplicate fork record init initialize
         mkdir store remember upload request schedule build lpush rpush sadd zadd xadd",
    ),
    (Verb::Edits, "update edit set modify change patch configure save upsert write amend manage hset"),
    (Verb::Starts, "run trigger start launch invoke call perform process handle sync evaluate use do"),
    (
        Verb::Commits,
        "post reply comment email mail forward share broadcast tweet invite merge rebase push deploy release promote
         rollout rollback apply install upgrade downgrade migrate scale restart reboot stop shutdown transfer refund
         charge purchase order book trade swap capture void sign dispatch archive trash reset clear clean cleanup
         flush drain expire put grant block ban disable rotate click press type drag drop dropdb import rerun retry alter
         respond finalize provision restore force renew redeem liquidate disburse",
    ),
    (
        Verb::Destroys,
        "delete del hdel xdel remove rm rmi rmdir srem lrem zrem lpop rpop pop destroy purge erase wipe truncate prune
         terminate kill uninstall revoke cancel discard overwrite replace revert evict deactivate deprovision
         decommission deregister unregister unpublish undeploy unlink flushdb flushall nuke shred forget kick suspend
         send resend publish submit notify redeploy pay buy sell withdraw approve reject decline accept
         execute exec eval spawn teardown sendmail",
    ),
];

/// A word in two lists has the graver meaning.
pub(super) fn verb(word: &str) -> Option<Verb> {
    static ALL: LazyLock<HashMap<&str, Verb>> = LazyLock::new(|| {
        VERBS.iter().flat_map(|(verb, list)| list.split_ascii_whitespace().map(|word| (word, *verb))).collect()
    });
    // Names such as `deletefile` have nothing between their words.
    let run_together = |verb: &&str| word.strip_prefix(verb).is_some_and(|rest| rest.len() > 3 || rest == "all");
    let destroys = || {
        ["delete", "destroy", "remove", "purge", "truncate", "wipe"].iter().any(run_together).then_some(Verb::Destroys)
    };
    ALL.get(word).copied().or_else(destroys)
}

/// Once made, these have been seen by other people, have cost money or have started to run.
pub(super) const OUTWARD: &str =
    "comment reply message email mail post tweet issue ticket request review discussion gist
    announcement invitation invite notification sms call meeting event incident release deployment payment payout refund
    charge transfer transaction order purchase invoice subscription intent booking reservation trade campaign broadcast
    webhook instance cluster server machine vm container pod job run pr mr dm answer response
    droplet domain";

/// Made for others to see, but meant to be edited afterwards.
pub(super) const TRACKED: &str = "issue ticket request pr mr incident";

/// Closing one of these sells it or ends it for good.
pub(super) const HOLDINGS: &str = "account position";

/// Moving or marking something as one of these is deleting, settling or publishing it.
pub(super) const FATES: &str = "trash deleted paid public";

/// A switch whose name starts with one of these makes a call lose data.
pub(super) const LOSSES: &str = "delete purge destroy overwrite drop prune";

/// A `query` for one of these is a program, whatever its language.
pub(super) const STORES: &str = "database db sql graphql warehouse";

/// Sending one of these reaches a person.
pub(super) const MESSAGES: &str = "sms email mail notification invitation";

/// Arguments that show that a call spends money or reaches people.
pub(super) const STAKES: &str = "cost amount payee recipient bcc";

/// Editing these loses what was there, or changes who can do what.
pub(super) const CONTENT: &str = "file page document doc content text block cell row record value data json object blob
    note section sheet range table schema many all branch ref secret password credential key token policy permission
    restriction acl role access visibility owner ownership protection firewall dns variable env dispute code query";

/// Making or removing one of these only ties two things together, or stays with its author.
pub(super) const TIES: &str = "label tag reaction watcher assignee reviewer link star bookmark favorite pin draft";

/// A name with no verb that ends in one of these is a report.
pub(super) const REPORTS: &str = "status info log history stat statistic detail summary tree version health metric
    schema metadata usage overview doc documentation snapshot screenshot size";

/// Arguments whose value chooses what the tool does.
pub(super) const SELECTORS: &str = "operation op action method command subcommand cmd verb mode";

/// Arguments that hold a program.
pub(super) const PROGRAMS: &str = "sql command cmd script shell bash javascript js cypher statement argv";

/// Languages in which a query can write.
pub(super) const LANGUAGES: &str = "sql cypher graphql gremlin sparql javascript python shell bash";

/// Phrases with which a description admits to lasting effects.
pub(super) const WARNINGS: [&str; 12] = [
    "cannot be undone",
    "can't be undone",
    "can not be undone",
    "cannot be reversed",
    "irreversibl",
    "permanently",
    "overwrit",
    "will be lost",
    "arbitrary",
    "incur",
    "will be charged",
    "the cost",
];

/// Where the object of a verb ends.
pub(super) const PREPOSITIONS: &str = "to from in into on for with by of as at and or then";

/// Verbs that names use as nouns at least as often: `get_release`, `list_merge_requests`.
pub(super) const ALSO_NOUNS: &str =
    "post reply comment email mail share broadcast tweet invite merge push deploy release
    rollout install upgrade transfer refund charge purchase order book trade swap capture archive trash grant block type
    click import run trigger call process sync link star pin label tag watch transition stage commit stash pull lock
    bookmark draft record store upload request schedule build fork change patch set update checkout";
