//! All that differs between SQLite and PostgreSQL.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Row as _, TypeInfo, ValueRef};

use super::value::{Args, Row, Value};
use super::{Error, Location, Result};

/// How long a statement waits for another process's lock. Shorter than the statement's own timeout.
const LOCK_WAIT: Duration = Duration::from_secs(4);
const POSTGRES_WRITERS: usize = 6;

pub(super) enum Engine {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(Box<PgConnectOptions>),
}

pub(super) enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

/// What a commit must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Survives {
    ProcessCrash,
    PowerLoss,
}

impl Engine {
    pub fn new(location: &Location) -> Result<Self> {
        match location {
            Location::Sqlite(path) => {
                make_private(path).map_err(|error| Error::Unavailable(format!("{}: {error}", path.display())))?;
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .journal_mode(SqliteJournalMode::Wal)
                    .busy_timeout(LOCK_WAIT)
                    .pragma("secure_delete", "ON")
                    .disable_statement_logging();
                Ok(Self::Sqlite(Box::new(options)))
            }
            Location::Postgres(url) => {
                let options = PgConnectOptions::from_str(url)
                    .map_err(|error| Error::Unavailable(format!("its postgres:// URL can't be read: {error}")))?;
                Ok(Self::Postgres(Box::new(options.application_name("tidegate").disable_statement_logging())))
            }
        }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub fn writers(&self) -> usize {
        if self.is_postgres() { POSTGRES_WRITERS } else { 1 }
    }

    pub async fn connect(&self) -> sqlx::Result<Connection> {
        match self {
            Self::Postgres(options) => options.connect().await.map(Connection::Postgres),
            Self::Sqlite(options) => loop {
                match options.connect().await {
                    // Processes that turn a new file to WAL together are refused at once, whatever the busy timeout.
                    Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some("5") => {
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(5..25))).await;
                    }
                    connected => return connected.map(Connection::Sqlite),
                }
            },
        }
    }

    pub fn begin(&self, survives: Survives) -> &'static str {
        match (self, survives) {
            (Self::Sqlite(_), Survives::ProcessCrash) => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
            (Self::Sqlite(_), Survives::PowerLoss) => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
            // A replica that is cut off in mid-transaction must not keep its locks from the others.
            (Self::Postgres(_), _) => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '4s'; \
                 SET LOCAL idle_in_transaction_session_timeout = '3s'"
            }
        }
    }

    /// The end of a `SELECT` that passes over rows in use by other transactions. SQLite has no others.
    pub fn skip_locked(&self) -> &'static str {
        if self.is_postgres() { "FOR UPDATE SKIP LOCKED" } else { "" }
    }
}

/// The same code for both drivers, whose types have nothing in common but their method names.
macro_rules! on_either {
    ($self:ident, $connection:ident => $body:expr) => {
        match $self {
            Connection::Sqlite($connection) => $body,
            Connection::Postgres($connection) => $body,
        }
    };
}

impl Connection {
    /// Runs statements that take no parameters.
    pub async fn script(&mut self, sql: &'static str) -> sqlx::Result<()> {
        on_either!(self, connection => sqlx::Executor::execute(connection, sqlx::raw_sql(sql)).await.map(drop))
    }

    /// `sql` is built from this crate's constants alone; all else goes in `args`.
    pub async fn query(&mut self, sql: &str, args: Args<'_>) -> sqlx::Result<Vec<Row>> {
        on_either!(self, connection => {
            let mut query = sqlx::query(AssertSqlSafe(sql));
            for arg in args {
                query = match arg.to_value() {
                    Value::Int(number) => query.bind(number),
                    Value::Text(text) => query.bind(text.as_deref()),
                    Value::Bytes(bytes) => query.bind(bytes.as_deref()),
                };
            }
            let mut rows = Vec::new();
            for row in query.fetch_all(connection).await? {
                let mut values = Vec::with_capacity(row.len());
                for at in 0..row.len() {
                    let raw = row.try_get_raw(at)?;
                    values.push(match raw.type_info().name() {
                        _ if raw.is_null() => Value::Int(None),
                        "TEXT" => Value::Text(Some(row.try_get::<String, _>(at)?.into())),
                        "BLOB" | "BYTEA" => Value::Bytes(Some(row.try_get::<Vec<u8>, _>(at)?.into())),
                        _ => Value::Int(Some(row.try_get(at)?)),
                    });
                }
                rows.push(Row(values.into_iter()));
            }
            Ok(rows)
        })
    }
}

/// SQLite gives its side files the mode of the database file.
fn make_private(path: &Path) -> std::io::Result<()> {
    let mut folder = std::fs::DirBuilder::new();
    let mut file = std::fs::OpenOptions::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folder.mode(0o700);
        file.mode(0o600);
    }
    if let Some(parent) = path.parent() {
        folder.recursive(true).create(parent)?;
    }
    // An existing file is never opened here: closing it would drop the locks that SQLite holds for this process.
    match file.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
