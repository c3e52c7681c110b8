//! Reading the files that the command line names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use stsplan::planner::Manifests;
use stsplan::planner::seam::{self, MAX_INPUT_BYTES};

use crate::args::Source;
use crate::failure::Failure;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// Reads one byte past `limit` at most, which is enough for the planner to say that the file is too large.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let limit = limit as u64 + 1;
    let result = if is_stdin(path) {
        io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    result.map_err(|error| unreadable(path, &error))?;
    Ok(bytes)
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::error(format!("can't read {}: {error}", name_of(path)))
}

fn empty(path: &Path, advice: &str) -> Failure {
    Failure::error(format!("{} holds no objects; {advice}", name_of(path)))
}

pub fn manifests(source: &Source) -> Result<Manifests, Failure> {
    let mut manifests = if source.allow_unknown_fields { Manifests::lenient() } else { Manifests::default() };
    let mut skipped = Vec::new();
    for path in &source.files {
        let is_folder = !is_stdin(path) && path.is_dir();
        if is_folder && path.join("Chart.yaml").is_file() {
            return Err(Failure::error(format!("{} is a helm chart; pipe `helm template` into `-f -`", name_of(path))));
        }
        let files = if is_folder { files_in(path, source.recursive, &mut skipped)? } else { vec![path.clone()] };
        if files.is_empty() {
            return Err(empty(path, "only its .yaml, .yml and .json files are read, and its folders only with -R"));
        }
        for file in files {
            // Beside other files, the output of a template that failed would otherwise prune all that it describes.
            if manifests.read(&name_of(&file), &read(&file, MAX_INPUT_BYTES)?)? == 0 {
                return Err(empty(&file, "leave it out if that is meant, and to remove an application, use destroy"));
            }
        }
    }
    let named: Vec<_> = source.files.iter().filter_map(|path| path.canonicalize().ok()).collect();
    skipped.retain(|folder| !folder.canonicalize().is_ok_and(|folder| named.iter().any(|it| it.starts_with(&folder))));
    for folder in &skipped {
        seam::manifests::skip_folder(&mut manifests, name_of(folder));
    }
    Ok(manifests)
}

/// As in kubectl, links to folders are not followed. `skipped` gets the folders that have manifests and are not read.
fn files_in(folder: &Path, recursive: bool, skipped: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>, Failure> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| unreadable(folder, &error))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        let is_manifest =
            path.extension().is_some_and(|ext| ["yaml", "yml", "json"].iter().any(|e| ext.eq_ignore_ascii_case(e)));
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_folder && recursive {
            files.extend(files_in(&path, true, skipped)?);
        } else if is_folder && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            if !files_in(&path, true, skipped).is_ok_and(|files| files.is_empty()) {
                skipped.push(path);
            }
        } else if is_manifest && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}
