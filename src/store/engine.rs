//! All that differs between SQLite and PostgreSQL.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Row as _, TypeInfo, ValueRef};

use super::disk::{Disk, file_id};
use super::error::{Error, Result};
use super::value::{Args, Row, Value};

/// How long a statement waits for another process's lock. Shorter than the statement's own timeout.
const LOCK_WAIT: Duration = Duration::from_secs(4);
const POSTGRES_WRITERS: usize = 6;
/// Firewalls forget quiet connections without saying so, and after a failover an old one may lead to the old primary.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);
/// A statement with more bytes of parameters than this is refused when SQLite's disk is nearly full.
const LARGE_WRITE: usize = 64 << 10;

/// Where the state lives.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// The database file, which is made if it is missing, with its folder.
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(String),
}

impl std::fmt::Debug for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(path) => path.fmt(f),
            // The URL may hold a password.
            Self::Postgres(_) => f.write_str("PostgreSQL"),
        }
    }
}

/// What a connection was opened to, which says whether it may be used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The database file's device and inode. A restore replaces the file, and the old one sees no more changes.
    File(Option<(u64, u64)>),
    Server(Instant),
}

impl Origin {
    pub fn is_current(self, now: Self) -> bool {
        match self {
            Self::File(_) => self == now,
            Self::Server(opened) => opened.elapsed() < MAX_CONNECTION_AGE,
        }
    }
}

pub(super) enum Engine {
    Sqlite(Box<SqliteConnectOptions>, Disk),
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
                let disk = Disk::at(path.parent().unwrap_or(path));
                make_private(path).map_err(|error| Error::Unavailable(format!("{}: {error}", path.display())))?;
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .journal_mode(SqliteJournalMode::Wal)
                    .busy_timeout(LOCK_WAIT)
                    .pragma("secure_delete", "ON")
                    .pragma("journal_size_limit", "4194304")
                    .disable_statement_logging();
                Ok(Self::Sqlite(Box::new(options), disk))
            }
            Location::Postgres(url) => {
                let options = PgConnectOptions::from_str(url)
                    .map_err(|error| Error::Unavailable(format!("its postgres:// URL can't be read: {error}")))?;
                // PgBouncer refuses `extra_float_digits` by default, and no column here is a float.
                let options = options.application_name("tidegate").extra_float_digits(None);
                Ok(Self::Postgres(Box::new(options.disable_statement_logging())))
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
            Self::Sqlite(options, _) => loop {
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
            (Self::Sqlite(..), Survives::ProcessCrash) => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
            (Self::Sqlite(..), Survives::PowerLoss) => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
            // A replica that is cut off in mid-transaction must not keep its locks from the others.
            (Self::Postgres(_), _) => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '4s'; \
                 SET LOCAL idle_in_transaction_session_timeout = '3s'"
            }
        }
    }

    /// What opens the transaction that a lone statement needs, if it needs one. A pooler in transaction mode could
    /// otherwise send the statement's parsing and its execution to different server connections.
    pub fn begin_for_one(&self) -> Option<&'static str> {
        // Every statement of ours is short, but on a large `journal` the planner would spend 400 ms compiling some.
        self.is_postgres().then_some(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'; \
             SET LOCAL jit = off",
        )
    }

    pub fn origin(&self) -> Origin {
        match self {
            Self::Sqlite(options, _) => Origin::File(options.get_filename().metadata().ok().map(|file| file_id(&file))),
            Self::Postgres(_) => Origin::Server(Instant::now()),
        }
    }

    pub fn draw_on_reserve(&self) {
        if let Self::Sqlite(_, disk) = self {
            disk.draw_on_reserve();
        }
    }

    /// Keeps held calls' arguments and stored replies from taking the space that the audit log needs.
    pub fn check_room(&self, args: Args<'_>) -> Result<()> {
        let Self::Sqlite(_, disk) = self else { return Ok(()) };
        let bytes: usize = args.iter().map(|arg| arg.to_value().size()).sum();
        // A value is written twice: to the write-ahead log, and then to the database.
        if bytes > LARGE_WRITE && !disk.has_room_for(2 * bytes as u64) {
            return Err(Error::Full("its disk is nearly full".into()));
        }
        Ok(())
    }

    pub fn explain(&self, error: &sqlx::Error) -> Error {
        let cause = error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned());
        Error::Unavailable(match self {
            Self::Sqlite(_, disk) if !disk.has_room_for(0) => format!("{cause}; its disk is full or nearly so"),
            _ => cause,
        })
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
        // A named statement stays with one server connection, which a pooler in transaction mode gives to others.
        let keep_prepared = matches!(self, Self::Sqlite(_));
        on_either!(self, connection => {
            let mut query = sqlx::query(AssertSqlSafe(sql)).persistent(keep_prepared);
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
