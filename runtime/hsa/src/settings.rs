//! What the environment asks for, and the messages and dumps that follow from it.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::lock;

pub const RULES: &str = "GFXPATCH_RULES";
const DEFAULT_CACHE_BYTES: usize = 1 << 30;
const MOST_DUMPS: usize = 32;

static CURRENT: Mutex<Option<Arc<Settings>>> = Mutex::new(None);

#[derive(Default)]
pub struct Settings {
    /// Rules and sets for every agent.
    pub rules: Vec<String>,
    pub cache_bytes: usize,
    is_verbose: bool,
    dump_folder: Option<PathBuf>,
}

fn text(name: &str) -> String {
    env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_lowercase()
}

pub fn is_disabled() -> bool {
    !["", "0", "off", "false", "no", "n", "f"].contains(&text("HSA_HOTSWAP_DISABLE").as_str())
}

impl Settings {
    pub fn read() {
        let is_on = |name| !["", "0"].contains(&text(name).as_str());
        let folder = env::var_os("HSA_HOTSWAP_DUMP_DIR").filter(|folder| !folder.is_empty());
        let settings = Self {
            rules: text(RULES)
                .split([',', ' '])
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .collect(),
            cache_bytes: text("HSA_HOTSWAP_TRANSLATION_MEMO_BYTES")
                .parse()
                .unwrap_or(DEFAULT_CACHE_BYTES),
            is_verbose: is_on("HSA_HOTSWAP_VERBOSE"),
            dump_folder: is_on("HSA_HOTSWAP_DUMP_SOURCE")
                .then(|| folder.map_or_else(env::temp_dir, PathBuf::from)),
        };
        settings.log("loaded");
        *lock(&CURRENT) = Some(Arc::new(settings));
    }

    pub fn current() -> Arc<Self> {
        lock(&CURRENT).clone().unwrap_or_default()
    }

    pub fn log(&self, line: impl Display) {
        if self.is_verbose {
            say(line);
        }
    }

    /// Saves an object that was refused.
    pub fn dump(&self, object: &[u8]) {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let Some(folder) = &self.dump_folder else { return };
        let number = COUNT.fetch_add(1, Relaxed) + 1;
        if number > MOST_DUMPS {
            return;
        }
        let path = folder.join(format!("gfxpatch-refused-{}-{number}.co", std::process::id()));
        // The folder may be shared, so nothing that is already there is written to.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        match file.and_then(|mut file| file.write_all(object)) {
            Ok(()) => say(format_args!("saved the object as {}", path.display())),
            Err(error) => say(format_args!("error: cannot write {}: {error}", path.display())),
        }
    }
}

/// Writes one line to stderr, in one piece.
pub fn say(line: impl Display) {
    let line = line.to_string().replace(char::is_control, "?");
    let _ = io::stderr().write_all(format!("gfxpatch: {line}\n").as_bytes());
}
