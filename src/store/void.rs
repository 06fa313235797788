//! Withdrawing approvals and grants, in the transaction that takes their ground away.
//!
//! A voided approval releases nothing from that commit on. It is also due, so the desk erases and records it next.

use super::{Result, Topic, Tx, args};

impl Tx {
    /// For one tool, named by the id of its pin.
    pub(super) async fn void_tool(&mut self, pin: &str) -> Result<()> {
        self.void("pin", pin).await
    }

    pub async fn void_key(&mut self, key: &str) -> Result<()> {
        self.void("caller", key).await
    }

    async fn void(&mut self, column: &'static str, value: &str) -> Result<()> {
        let revision = self.lock(Topic::Approvals).await?;
        let sql = format!(
            "UPDATE approvals SET state = 'voided', due = 0, revision = $2 \
             WHERE state IN ('pending', 'approved') AND {column} = $1"
        );
        self.run(&sql, args![value, revision]).await?;
        // A call that is on its way goes on, but is not approved again if it comes back unsent.
        let sql = format!("UPDATE approvals SET withdrawn = 1 WHERE state = 'running' AND {column} = $1");
        self.run(&sql, args![value]).await?;
        self.run(&format!("DELETE FROM grants WHERE {column} = $1"), args![value]).await.map(drop)
    }
}
