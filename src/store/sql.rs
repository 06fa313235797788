//! Statements and transactions, each with a deadline, on a few reused connections.
//!
//! sqlx's own pool pings a connection on its return, with no deadline, so a silent network would use it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::engine::{Connection, Engine, Survives};
use super::value::{Args, Row, args};
use super::{Error, Result, Store, Topic};

/// The longest that connecting, or one statement, may take.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest wait for a turn while the store is answering others.
pub(crate) const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);
/// Firewalls forget quiet connections without saying so.
const MAX_IDLE: Duration = Duration::from_secs(60);
const READERS: usize = 3;

pub(super) struct Pool {
    pub engine: Engine,
    idle: Mutex<Vec<(Connection, Instant)>>,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    /// Sends the whole queue away when one statement times out, so that each need not time out in turn.
    stalled: Notify,
}

/// The use of one connection. It is out of the lease while a statement runs, so that a statement that fails or is
/// abandoned closes it, which rolls back.
struct Lease {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    _turn: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(engine: Engine) -> Self {
        let writers = engine.writers();
        Self {
            engine,
            idle: Mutex::default(),
            readers: Arc::new(Semaphore::new(READERS)),
            writers: Arc::new(Semaphore::new(writers)),
            stalled: Notify::new(),
        }
    }

    async fn lease(self: &Arc<Self>, queue: &Arc<Semaphore>) -> Result<Lease> {
        let turn = tokio::select! {
            biased;
            () = self.stalled.notified() => return Err(no_answer()),
            Ok(turn) = queue.clone().acquire_owned() => turn,
            () = tokio::time::sleep(QUEUE_TIMEOUT) => return Err(Error::overloaded()),
        };
        let idle = self.idle.lock().pop().filter(|(_, since)| since.elapsed() < MAX_IDLE);
        let connection = match idle {
            Some((connection, _)) => connection,
            None => self.timed(Box::pin(self.engine.connect())).await?,
        };
        Ok(Lease { pool: self.clone(), connection: Some(connection), _turn: turn })
    }

    async fn timed<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        let started = Instant::now();
        let error = match tokio::time::timeout(STATEMENT_TIMEOUT, work).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(sqlx::Error::Database(error))) => Error::Unavailable(error.message().to_owned()),
            Ok(Err(error)) => Error::Unavailable(error.to_string()),
            Err(_) => no_answer(),
        };
        // What broke one connection has most likely broken the others.
        self.idle.lock().clear();
        if started.elapsed() > STATEMENT_TIMEOUT / 2 {
            self.stalled.notify_waiters();
        }
        Err(error)
    }
}

fn no_answer() -> Error {
    Error::Unavailable(format!("it did not answer within {STATEMENT_TIMEOUT:?}"))
}

impl Lease {
    fn connection(&mut self) -> Result<Connection> {
        self.connection.take().ok_or_else(|| Error::Unavailable("its connection was lost".into()))
    }

    // The statements are boxed to keep the futures of their callers, and so of every call, small.
    async fn script(&mut self, sql: &'static str) -> Result<()> {
        let mut connection = Box::new(self.connection()?);
        Box::pin(self.pool.timed(connection.script(sql))).await?;
        self.connection = Some(*connection);
        Ok(())
    }

    async fn query(&mut self, sql: &str, args: Args<'_>) -> Result<Vec<Row>> {
        let mut connection = Box::new(self.connection()?);
        let rows = Box::pin(self.pool.timed(connection.query(sql, args))).await?;
        self.connection = Some(*connection);
        Ok(rows)
    }

    fn give_back(mut self) {
        if let Some(connection) = self.connection.take() {
            self.pool.idle.lock().push((connection, Instant::now()));
        }
    }
}

impl Store {
    /// Runs one query outside any transaction.
    pub(crate) async fn read(&self, sql: &str, args: Args<'_>) -> Result<Vec<Row>> {
        let mut lease = self.0.pool.lease(&self.0.pool.readers).await?;
        let rows = lease.query(sql, args).await?;
        lease.give_back();
        Ok(rows)
    }

    pub(crate) async fn read_one(&self, sql: &str, args: Args<'_>) -> Result<Option<Row>> {
        Ok(self.read(sql, args).await?.pop())
    }

    /// Runs one statement that writes, outside any transaction.
    pub(crate) async fn run(&self, sql: &str, args: Args<'_>) -> Result<Vec<Row>> {
        let mut lease = self.0.pool.lease(&self.0.pool.writers).await?;
        let rows = lease.query(sql, args).await?;
        lease.give_back();
        Ok(rows)
    }

    /// Begins a transaction. On PostgreSQL others run beside it, and it locks only the rows that it writes.
    pub(crate) async fn write(&self) -> Result<Tx> {
        self.begin(Survives::ProcessCrash).await
    }

    /// Begins the only transaction of its topic, whose commit is on disk when it returns and wakes those who watch.
    pub(crate) async fn change(&self, topic: Topic) -> Result<Tx> {
        let mut tx = self.begin(Survives::PowerLoss).await?;
        tx.lock(topic).await?;
        Ok(tx)
    }

    pub(super) async fn begin(&self, survives: Survives) -> Result<Tx> {
        let mut lease = self.0.pool.lease(&self.0.pool.writers).await?;
        lease.script(self.0.pool.engine.begin(survives)).await?;
        Ok(Tx { store: self.clone(), lease: Some(Box::new(lease)), locked: Vec::new() })
    }
}

/// A transaction, rolled back if it is dropped.
pub(crate) struct Tx {
    pub(super) store: Store,
    lease: Option<Box<Lease>>,
    locked: Vec<(Topic, i64)>,
}

impl Tx {
    fn lease(&mut self) -> Result<&mut Lease> {
        self.lease.as_deref_mut().ok_or_else(|| Error::Unavailable("the transaction has ended".into()))
    }

    pub async fn run(&mut self, sql: &str, args: Args<'_>) -> Result<Vec<Row>> {
        self.lease()?.query(sql, args).await
    }

    pub async fn one(&mut self, sql: &str, args: Args<'_>) -> Result<Option<Row>> {
        Ok(self.run(sql, args).await?.pop())
    }

    /// For a statement that always returns a row.
    pub async fn row(&mut self, sql: &str, args: Args<'_>) -> Result<Row> {
        self.one(sql, args).await?.ok_or_else(|| Error::Unreadable("a row is missing".into()))
    }

    pub(super) async fn script(&mut self, sql: &'static str) -> Result<()> {
        self.lease()?.script(sql).await
    }

    /// Takes the topic's lock, unless it is held already, and gives the revision that this transaction will be.
    /// Revisions are therefore committed in order. [`Topic::Approvals`] is always locked last.
    pub async fn lock(&mut self, topic: Topic) -> Result<i64> {
        if let Some((_, revision)) = self.locked.iter().find(|(locked, _)| *locked == topic) {
            return Ok(*revision);
        }
        let sql = "UPDATE revisions SET revision = revision + 1 WHERE topic = $1 RETURNING revision";
        let revision = self.row(sql, args![topic as i64]).await?.take()?;
        self.locked.push((topic, revision));
        Ok(revision)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.script("COMMIT").await?;
        if let Some(lease) = self.lease.take() {
            lease.give_back();
        }
        for (topic, revision) in &self.locked {
            self.store.0.signals.announce(*topic, *revision);
        }
        Ok(())
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        if let (Some(mut lease), Ok(runtime)) = (self.lease.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                if lease.script("ROLLBACK").await.is_ok() {
                    lease.give_back();
                }
            });
        }
    }
}
