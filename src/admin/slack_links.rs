//! Which person a Slack user is.
//!
//! The person gets a code from Tidegate and types it in Slack. The other way round, with a link that starts in Slack,
//! anyone there could send an approver their own link to click.

use std::time::Duration;

use crate::principal::Principal;
use crate::store::{self, Result, Store, Tx, args, json, row_id};
use crate::units::Time;

const CODE_LASTS: Duration = Duration::from_secs(10 * 60);

/// A new code, in place of any earlier one. A link that exists stays until the code is used.
pub(super) async fn new_code(store: &Store, principal: &Principal, now: Time) -> Result<String> {
    let code = store::random_id("")? + &store::random_id("")?;
    let sql = "INSERT INTO slack_links VALUES ($1, NULL, $2, $3) \
               ON CONFLICT (principal) DO UPDATE SET code = $2, code_expires = $3";
    store.run(sql, args![json(principal)?, row_id(&[code.as_bytes()]), now + CODE_LASTS]).await?;
    Ok(code)
}

/// Uses up the code, and links `user` to whoever got it, in place of the links that either had. After `false`, the
/// transaction must be dropped.
pub(super) async fn link(tx: &mut Tx, code: &str, user: &str, now: Time) -> Result<bool> {
    tx.run("UPDATE slack_links SET slack_user = NULL WHERE slack_user = $1", args![user]).await?;
    let sql = "UPDATE slack_links SET slack_user = $1, code = NULL WHERE code = $2 AND code_expires > $3 \
               RETURNING principal";
    tx.one(sql, args![user, row_id(&[code.as_bytes()]), now]).await.map(|row| row.is_some())
}

/// Ends a person's link and code, and gives the Slack user, if there was one.
pub(super) async fn unlink(tx: &mut Tx, principal: &Principal) -> Result<Option<String>> {
    let sql = "DELETE FROM slack_links WHERE principal = $1 RETURNING slack_user";
    tx.one(sql, args![json(principal)?]).await?.map_or(Ok(None), |mut row| row.take())
}

pub(super) async fn principal(store: &Store, user: &str) -> Result<Option<Principal>> {
    let row = store.read_one("SELECT principal FROM slack_links WHERE slack_user = $1", args![user]).await?;
    row.map(|mut row| row.json()).transpose()
}

/// Whose code this is, if it is still good.
pub(super) async fn holder(store: &Store, code: &str, now: Time) -> Result<Option<Principal>> {
    let sql = "SELECT principal FROM slack_links WHERE code = $1 AND code_expires > $2";
    store.read_one(sql, args![row_id(&[code.as_bytes()]), now]).await?.map(|mut row| row.json()).transpose()
}
