//! `files`: gives each host a copy of some of the project's files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::abort::Abort;
use super::context::Context;
use crate::input::InputError;
use crate::model::bundle::{Bundle, BundledFile};
use crate::plan::case::Case;
use crate::sys::lock;

/// The runner and each agent hold them in memory.
const MAX_BYTES: u64 = 64 << 20;

/// The paths under a case's `files`, each of which is in the project.
pub fn listed(case: &Case, project: &Path) -> Result<Vec<PathBuf>, InputError> {
    let mut paths = Vec::new();
    for template in case.layers.iter().flat_map(|layer| layer.files.iter()) {
        let path = PathBuf::from(case.text("files", template)?);
        let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !stays_inside || path.as_os_str().is_empty() {
            return Err(
                case.error_at("files", format!("`{}` is no path below the project's directory", path.display()))
            );
        }
        if !project.join(&path).exists() {
            return Err(case.error_at("files", format!("{} does not exist", project.join(path).display())));
        }
        paths.push(path);
    }
    Ok(paths)
}

/// Where a host has the case's files. This machine has them in the project itself.
pub fn copy_on(context: &Context, case: &Case, host: usize) -> Result<Option<String>, Abort> {
    let host = &context.fleet[host];
    if host.spec.destination.is_none() || !case.has_files() {
        return Ok(None);
    }
    let paths = listed(case, &context.site.project)?;
    let bundle = {
        let mut bundles = lock(&context.bundles);
        match bundles.get(&paths) {
            Some(bundle) => bundle.clone(),
            None => {
                let bundle = pack(&context.site.project, &paths).map_err(|why| case.error_at("files", why))?;
                bundles.entry(paths).or_insert(Arc::new(bundle)).clone()
            }
        }
    };
    Ok(Some(host.receive(&bundle)?))
}

#[derive(Debug, thiserror::Error)]
enum PackError {
    #[error(transparent)]
    Walk(#[from] walkdir::Error),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, std::io::Error),
    #[error("they are over the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("a name is not UTF-8")]
    Name(#[from] postcard::Error),
}

fn pack(project: &Path, paths: &[PathBuf]) -> Result<Bundle, PackError> {
    let mut files = Vec::new();
    let mut total = 0;
    for entry in paths.iter().flat_map(|path| walkdir::WalkDir::new(project.join(path)).follow_links(true)) {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if !metadata.is_file() {
            continue;
        }
        total += metadata.len();
        if total > MAX_BYTES {
            return Err(PackError::TooLarge);
        }
        files.push(BundledFile {
            path: entry.path().strip_prefix(project).unwrap_or(entry.path()).components().collect(),
            is_executable: metadata.permissions().mode() & 0o100 != 0,
            contents: std::fs::read(entry.path()).map_err(|error| PackError::Read(entry.path().into(), error))?.into(),
        });
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    Ok(Bundle::pack(&files)?)
}
