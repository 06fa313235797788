//! What someone with a limited view gets of a list.

use super::action::Reply;
use crate::config::Upstream;
use crate::limit::Freeze;
use crate::principal::Who;

/// Approvals are not narrowed here but in their query, so that their pages stay full.
pub(super) fn to(who: &Who, mut reply: Reply) -> Reply {
    let has_upstream = |upstream: &str| who.view.has_upstream(Upstream::name_in(upstream));
    match &mut reply {
        _ if !who.view.is_limited() => {}
        Reply::Grants(grants) => grants.retain(|grant| grant.is_seen_by(who)),
        Reply::Freezes(freezes) => freezes.retain(|Freeze { scope, .. }| {
            scope.key.is_none() && scope.owner.is_none() && scope.upstream.as_deref().is_none_or(has_upstream)
        }),
        Reply::Tools(pins) => pins.retain(|pin| has_upstream(&pin.upstream)),
        // A budget sums the calls of any upstream and group, and its scope may quote their arguments.
        Reply::Budgets(budgets) => budgets.clear(),
        _ => {}
    }
    reply
}
