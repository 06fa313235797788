//! The operating system's side of a long-running command: signals and the limit on open files.

pub use platform::Signals;

#[cfg(unix)]
mod platform {
    use std::io;

    use rustix::process::{Resource, Rlimit, Signal as Number, getrlimit, setrlimit};
    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub struct Signals {
        pub stop: Stop,
        pub reload: Reload,
    }

    pub struct Stop([Signal; 2]);
    pub struct Reload(Signal);

    impl Signals {
        pub fn listen() -> io::Result<Self> {
            // Each stream takes two descriptors, and the usual soft limit is 1,024.
            let files = getrlimit(Resource::Nofile);
            let wanted = files.maximum.map_or(1 << 16, |most| most.min(1 << 16));
            let _ = setrlimit(Resource::Nofile, Rlimit { current: files.current.map(|now| now.max(wanted)), ..files });
            // With a handler, passing a file size limit fails the write, and so the call, and not the process.
            drop(signal(SignalKind::from_raw(Number::XFSZ.as_raw()))?);
            let stop = Stop([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
            Ok(Self { stop, reload: Reload(signal(SignalKind::hangup())?) })
        }
    }

    impl Stop {
        pub async fn next(&mut self) {
            let [terminate, interrupt] = &mut self.0;
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        }
    }

    impl Reload {
        pub async fn next(&mut self) {
            self.0.recv().await;
        }
    }
}

#[cfg(not(unix))]
mod platform {
    pub struct Signals {
        pub stop: Stop,
        pub reload: Reload,
    }

    pub struct Stop;
    pub struct Reload;

    impl Signals {
        pub fn listen() -> std::io::Result<Self> {
            Ok(Self { stop: Stop, reload: Reload })
        }
    }

    impl Stop {
        pub async fn next(&mut self) {
            let _ = tokio::signal::ctrl_c().await;
        }
    }

    impl Reload {
        pub async fn next(&mut self) {
            std::future::pending().await
        }
    }
}
