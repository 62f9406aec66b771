//! `.fabprov/` beside the inventory: a numbered folder for each run, and the baseline.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use fabprov_fleet::config::Within;
use fabprov_fleet::secrets;
use fabprov_host::system::files;
use fabprov_host::system::files::{Attributes, IoContext};
use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::{Context, Error, Result};
use fabprov_validate::{Finding, Readings, Subject};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Baseline, Command, Ending, Run, readings};

/// Format 2 adds `verdicts`, `coverage`, `fabric` and `curves` to a run, and `is_accepted` to a baseline's figures.
const FORMAT: u32 = 2;
const RUNS_RECALLED: usize = 10;
const BASELINE: &str = "baseline.json";
const READINGS: &str = "readings.json.gz";
const RECORD: &str = "run.json";
/// The run's progress lines. Its controller keeps it locked, which tells a live run from a dead one.
const PROGRESS: &str = "progress.log";

#[derive(Clone)]
pub struct Store(PathBuf);

/// The inventory's `[runs]`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Retention {
    /// How many of the newest runs stay. By default all do.
    keep: Option<Within<1, { u32::MAX as usize }>>,
}

/// A run that is under way.
pub struct Recorder {
    pub run: Run,
    folder: PathBuf,
    began: Instant,
    progress: File,
}

fn write(path: &Path, body: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u32,
        #[serde(flatten)]
        body: T,
    }
    let json = secrets::to_masked_json(&Versioned { format: FORMAT, body }, false)
        .context("encoding a record")?;
    files::replace(path, json.as_bytes(), &Attributes::PRIVATE_FILE)
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let json = fs::read(path).at("read", path)?;
    let damaged = || format!("{} is damaged", path.display());
    let Header { format } = serde_json::from_slice(&json).with_context(damaged)?;
    if format > FORMAT {
        return Err(Error::new(format!(
            "{} has format {format}; this release reads format {FORMAT}",
            path.display()
        ))
        .hint("upgrade fabprov"));
    }
    serde_json::from_slice(&json).with_context(damaged)
}

fn open_private(path: &Path) -> Result<File> {
    files::replace(path, b"", &Attributes::PRIVATE_FILE)?;
    File::options().append(true).open(path).at("write", path)
}

impl Store {
    pub fn beside(inventory: &Path) -> Self {
        Self(files::parent_of(inventory).join(".fabprov"))
    }

    pub fn folder_of(&self, id: u32) -> PathBuf {
        self.0.join("runs").join(format!("{id:04}"))
    }

    /// Another user's runs must not pass for no runs.
    pub fn check_access(&self) -> Result<()> {
        match fs::read_dir(self.0.join("runs")) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(Error::new(format!("cannot read {}: {error}", self.0.display()))
                    .hint("only the user who stored the runs can read them"))
            }
            _ => Ok(()),
        }
    }

    /// The oldest first.
    pub fn ids(&self) -> Vec<u32> {
        let mut ids: Vec<_> = files::list(self.0.join("runs"))
            .iter()
            .filter_map(|folder| files::name_of(folder).parse().ok())
            .collect();
        ids.sort_unstable();
        ids
    }

    fn is_live(&self, id: u32) -> bool {
        File::open(self.folder_of(id).join(PROGRESS))
            .is_ok_and(|log| log.try_lock_shared().is_err())
    }

    /// Runs that are under way stay, and so do those that the baseline's figures came from.
    pub fn prune(&self, retention: Retention) -> Result<()> {
        let Some(Within(keep)) = retention.keep else { return Ok(()) };
        let needed = self.baseline()?.runs();
        let old = self.ids().into_iter().rev().skip(keep);
        old.filter(|id| !needed.contains(id) && !self.is_live(*id)).try_for_each(|id| {
            let folder = self.folder_of(id);
            fs::remove_dir_all(&folder).at("remove", &folder)
        })
    }

    pub fn load(&self, id: u32) -> Result<Run> {
        let folder = self.folder_of(id);
        if !folder.is_dir() {
            self.check_access()?;
            return Err(Error::new(format!("there is no run {id} in {}", self.0.display()))
                .hint("`fabprov runs` lists them"));
        }
        let is_live = self.is_live(id);
        let mut run: Run = read(&folder.join(RECORD))?;
        if run.ending == Ending::Running && !is_live {
            run.ending = Ending::Interrupted;
        }
        Ok(Run { id, ..run })
    }

    /// The last `count` runs that can be read and got as far as a result, the oldest first. Each
    /// newer one that is passed over goes to `skipped`, with the reason.
    pub fn latest(&self, count: usize, mut skipped: impl FnMut(u32, Error)) -> Result<Vec<Run>> {
        self.check_access()?;
        let (mut runs, mut ids) = (Vec::new(), self.ids());
        while runs.len() < count
            && let Some(id) = ids.pop()
        {
            match self.load(id) {
                Ok(run) if run.exit_code.is_some() => runs.push(run),
                Ok(_) => skipped(id, Error::new("it has not finished")),
                Err(error) => skipped(id, error),
            }
        }
        runs.reverse();
        match runs.len() == count {
            true => Ok(runs),
            false => Err(Error::new(format!(
                "this needs {count} finished run{}, and {} has {}",
                if count == 1 { "" } else { "s" },
                self.0.display(),
                runs.len()
            ))
            .hint("`apply` and `validate` store one each; --inventory says where to look")),
        }
    }

    /// A port that is down cannot ask its switch, but a recent run may have.
    pub fn recall_switches(&self, findings: &mut [Finding]) {
        let is_unplaced =
            |it: &Finding| it.switch.is_none() && matches!(it.subject, Subject::Port { .. });
        for id in self.ids().into_iter().rev().take(RUNS_RECALLED) {
            if !findings.iter().any(is_unplaced) {
                return;
            }
            let map = self.load(id).ok().and_then(|run| run.validation?.fabric);
            map.inspect(|map| map.annotate(findings, true));
        }
    }

    /// Runs hold diffs and programs' output, so only the owner may enter.
    fn create(&self) -> Result<()> {
        files::create_folder(&self.0.join("runs"), &Attributes::PRIVATE_FOLDER)?;
        // An earlier release left it open. A folder that a team shares may be another's to close.
        let _ = Attributes::PRIVATE_FOLDER.set(&self.0);
        Ok(())
    }

    pub fn begin(&self, command: Command) -> Result<Recorder> {
        self.begin_run(Run::begin(0, command))
    }

    /// Gives `run` the next number, and stores it as it stands.
    pub fn begin_run(&self, run: Run) -> Result<Recorder> {
        self.create()?;
        let mut id = self.ids().last().map_or(1, |last| last.saturating_add(1));
        // Another controller may have taken the number.
        let folder = loop {
            let folder = self.folder_of(id);
            match files::create_new_folder(&folder, &Attributes::PRIVATE_FOLDER) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && id < u32::MAX => id += 1,
                made => break made.at("create", &folder).map(|()| folder)?,
            }
        };
        let progress = open_private(&folder.join(PROGRESS))?;
        let _ = progress.lock();
        let run = Run { id, ..run };
        write(&folder.join(RECORD), &run)?;
        Ok(Recorder { run, folder, began: Instant::now(), progress })
    }

    pub fn baseline(&self) -> Result<Baseline> {
        let path = self.0.join(BASELINE);
        if path.exists() { read(&path) } else { Ok(Baseline::default()) }
    }

    /// Whether a later release wrote the baseline, so that this one must leave it alone.
    pub fn has_newer_baseline(&self) -> bool {
        files::read_json(&self.0.join(BASELINE)).is_some_and(|Header { format }| format > FORMAT)
    }

    /// Hold the result from reading the baseline until it is saved, or two runs could lose an update.
    pub fn lock_baseline(&self) -> Result<File> {
        // Over NFS only a file that is open for writing can be locked.
        let path = self.0.join("baseline.lock");
        let lock = File::options().append(true).create(true).mode(0o600).open(&path);
        lock.and_then(|lock| lock.lock().map(|()| lock)).at("lock", &path)
    }

    pub fn save_baseline(&self, baseline: &Baseline) -> Result<()> {
        write(&self.0.join(BASELINE), baseline)
    }
}

impl Recorder {
    pub fn progress_log(&self) -> Option<File> {
        self.progress.try_clone().ok()
    }

    pub fn save_readings(&self, readings: &Readings) -> Result<()> {
        // An apply that drains validates its hosts in several goes.
        let later = (2..).map(|go| self.folder.join(READINGS.replacen('.', &format!("-{go}."), 1)));
        let free =
            [self.folder.join(READINGS)].into_iter().chain(later).find(|path| !path.exists());
        files::replace(
            &free.unwrap_or_default(),
            &readings::pack(readings)?,
            &Attributes::PRIVATE_FILE,
        )
    }

    /// Stores the run as it stands.
    pub fn save(&self, run: &mut Run) -> Result<()> {
        run.seconds = self.began.elapsed().as_secs_f64();
        write(&self.folder.join(RECORD), run)?;
        for (number, log) in
            run.validation.iter().flat_map(|validation| &validation.logs).enumerate()
        {
            let name = if is_plain_name(&log.name, "-_.+") {
                log.name.clone()
            } else {
                number.to_string()
            };
            let (folder, text) = (self.folder.join("logs"), secrets::mask(&log.text));
            files::create_folder(&folder, &Attributes::PRIVATE_FOLDER)?;
            files::replace(
                &folder.join(name + ".log"),
                text.as_bytes(),
                &Attributes::PRIVATE_FILE,
            )?;
        }
        Ok(())
    }
}
