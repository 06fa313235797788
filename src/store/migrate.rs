//! Bringing the schema up to date, in one transaction that only one process runs at a time.

use super::engine::Survives;
use super::{Error, Result, Store, args};

/// Version N is the first N of these. One that has been released is never edited.
const MIGRATIONS: [&str; 9] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/people.sql"),
    include_str!("migrations/journal_terms.sql"),
    include_str!("migrations/slack.sql"),
    include_str!("migrations/answers.sql"),
    include_str!("migrations/sign_in.sql"),
    include_str!("migrations/endpoints.sql"),
    include_str!("migrations/credentials.sql"),
];

impl Store {
    pub(super) async fn migrate(&self) -> Result<()> {
        let mut tx = self.begin(Survives::PowerLoss).await?;
        if self.is_shared() {
            // The number is "tidegate" in ASCII. SQLite's one writer needs no further lock.
            tx.script("SELECT pg_advisory_xact_lock(8388346167643173989); SET LOCAL client_min_messages = error")
                .await?;
        }
        tx.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)").await?;
        let found: i64 = tx.row("SELECT COALESCE(MAX(version), 0) FROM migrations", args![]).await?.take()?;
        let known = MIGRATIONS.len() as i64;
        if found > known {
            return Err(Error::Newer { found, known });
        }
        for (version, script) in (1_i64..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
            tx.script(script).await?;
            tx.run("INSERT INTO migrations VALUES ($1)", args![version]).await?;
        }
        tx.commit().await
    }
}
