//! A model's responses on disk, so that an interrupted eval resumes. A finished eval removes its own: the next one
//! must not be answered by whatever model stood behind the same name before.

use std::cell::RefCell;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

/// How long an interrupted eval can be resumed.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Cache {
    folder: PathBuf,
    used: RefCell<Vec<PathBuf>>,
}

impl Cache {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&folder)?;
        for entry in fs::read_dir(&folder)?.flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LIFETIME)) {
                // Another eval may have removed it first.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(Self { folder, used: RefCell::default() })
    }

    pub(super) fn get(&self, key: &[u8; 32]) -> Option<Value> {
        let path = self.folder.join(hex::encode(key));
        let response = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        self.used.borrow_mut().push(path);
        Some(response)
    }

    pub(super) fn put(&self, key: &[u8; 32], response: &Value) -> io::Result<()> {
        let (path, mut file) = (self.folder.join(hex::encode(key)), tempfile::NamedTempFile::new_in(&self.folder)?);
        file.write_all(response.to_string().as_bytes())?;
        file.persist(&path)?;
        self.used.borrow_mut().push(path);
        Ok(())
    }

    /// Removes the responses that this eval used.
    pub fn clear(&self) {
        for path in self.used.take() {
            let _ = fs::remove_file(path);
        }
    }
}
