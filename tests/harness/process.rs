//! Running a program.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::Value;

/// It is killed if it is dropped.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command, input: &str) -> Self {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
        stdin.write_all(input.as_bytes()).unwrap();
        command.stdin(stdin.reopen().unwrap()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("can't run {command:?}: {error}"));
        Self { child, stdout: stdout.into_file(), stderr: stderr.into_file() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn interrupt(&self) {
        self.signal("-INT");
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args([name, &self.id().to_string()]).status().unwrap().success());
    }

    /// Interrupts an apply once it says that it waits for this. How soon it says so depends on the machine's load.
    #[track_caller]
    pub fn waits_for(mut self, words: &str) -> Ran {
        let is_the_wait = |line: &str| line.split_once("waiting for ").is_some_and(|(_, what)| what.contains(words));
        while !self.stderr().lines().any(is_the_wait) {
            assert!(!self.has_ended(), "it never waited for {words:?}:\n{}{}", self.stdout(), self.stderr());
            std::thread::sleep(Duration::from_millis(100));
        }
        self.interrupt();
        self.wait().exits(1).says("interrupted")
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.wait()
    }

    pub fn wait(mut self) -> Ran {
        Ran { code: self.child.wait().unwrap().code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn contents(mut file: &File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

impl Ran {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "no {words:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}", self.text()))
    }
}

/// Runs a command of the lab that the tests were given, which has to succeed.
pub fn lab(arguments: &[&str]) -> Ran {
    assert!(std::env::var_os("LAB_DIR").is_some(), "no lab was given; use tests/run");
    Running::start(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/lab")).args(arguments), "").wait().exits(0)
}
