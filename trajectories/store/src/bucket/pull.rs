//! From the bucket to the mirror.

use std::{collections::BTreeMap, fs};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, path::Path};

use super::{AT_ONCE, Bucket, files_in, is_manifest, read};
use crate::{Table, journal::is_locked};

impl Bucket {
    /// Brings every document up to date, except those that this machine is changing.
    pub async fn pull(&self) -> Result<()> {
        let _alone = self.lock("sync").await?;
        let (mut seen, listed) =
            (self.seen(), self.documents().await.map_err(|cause| self.away(cause))?);
        let gone = seen.keys().filter(|name| !listed.contains_key(*name));
        let stale: Vec<String> = listed
            .iter()
            .filter(|(name, tag)| seen.get(*name) != Some(tag))
            .map(|(name, _)| name)
            .chain(gone)
            .cloned()
            .collect();
        let mut fetched = stream::iter(stale)
            .map(|name| async { self.get(&name).await.map(|found| (name, found)) })
            .buffer_unordered(AT_ONCE);
        while let Some((name, found)) =
            fetched.try_next().await.map_err(|cause| self.away(cause))?
        {
            let (_still, path) = (self.lock("files").await?, self.folder.join(&name));
            let run = name.strip_circumfix("manifests/", ".json");
            if self.note_of(&name).exists() || run.is_some_and(|key| is_locked(&self.folder, key)) {
                continue;
            }
            let earlier = if is_manifest(&name) { read(&path)? } else { None };
            let replaced = &files_in(earlier.as_deref())
                - &files_in(found.as_ref().map(|(bytes, _)| &bytes[..]));
            if let Some((bytes, tag)) = found {
                self.local.put(&Path::from(&*name), bytes.into()).await?;
                seen.insert(name, tag);
            } else {
                let _ = fs::remove_file(path);
                seen.remove(&name);
            }
            replaced.iter().for_each(|file| drop(fs::remove_file(self.folder.join(file))));
        }
        self.remember(&seen).await
    }

    /// With their tags.
    async fn documents(&self) -> Result<BTreeMap<String, String>> {
        let mut folders = self.remote.list_with_delimiter(None).await?.common_prefixes;
        folders.retain(|folder| {
            folder.as_ref() != "artifacts"
                && Table::ALL.iter().all(|table| table.to_string() != folder.as_ref())
        });
        let mut files: Vec<ObjectMeta> = stream::iter(folders)
            .flat_map_unordered(AT_ONCE, |folder| self.remote.list(Some(&folder)))
            .try_collect()
            .await?;
        files.retain(|file| matches!(file.location.extension(), Some("json" | "md" | "patch")));
        Ok(files
            .into_iter()
            .map(|file| (file.location.to_string(), file.e_tag.unwrap_or_default()))
            .collect())
    }

    /// With its tag.
    pub(super) async fn get(&self, name: &str) -> Result<Option<(Vec<u8>, String)>> {
        match self.remote.get(&name.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(cause.into()),
            Ok(found) => {
                let tag = found.meta.e_tag.clone().unwrap_or_default();
                Ok(Some((found.bytes().await?.into(), tag)))
            }
        }
    }

    /// Copies those of a table's files that the mirror lacks. It blocks.
    pub fn fetch<'a>(&self, files: impl Iterator<Item = &'a str>) -> Result<()> {
        let copy = async |file: &str| {
            let found = self.get(file).await.map_err(|cause| self.away(cause))?;
            ensure!(found.is_some(), "{file} is missing from the store {}", self.url);
            self.local.put(&file.into(), found.unwrap_or_default().0.into()).await?;
            Ok(())
        };
        let missing = stream::iter(files.filter(|file| !self.folder.join(file).exists())).map(Ok);
        tokio::task::block_in_place(|| {
            self.runtime.block_on(missing.try_for_each_concurrent(AT_ONCE, copy))
        })
    }

    pub async fn names_under(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self
            .remote
            .list(Some(&folder.into()))
            .map_ok(|file| file.location.to_string())
            .try_collect()
            .await?)
    }
}
