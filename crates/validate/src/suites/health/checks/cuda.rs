//! The CUDA releases of the driver, the toolkit and torch. Within one major release they mix.

use fabprov_model::bench::gpu::DriverStatus;

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::symptoms::version::version;

codes! {
    CUDA_TOO_NEW "cuda-too-new" Failure
        "programs built for it fail on this driver, with CUDA error 35 or 800"
        "use a build or an image for the driver's CUDA, or upgrade the driver"
    TOOLKIT_MISMATCH "toolkit-mismatch" Warning
        "pip took its default torch; extensions such as DeepEP will not build against it"
        "install torch from the index for the toolkit's CUDA"
}

pub const CHECK: Check = Check { name: "cuda", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let software = host.software()?;
    if let Some(Err(why)) = &software.python {
        let fix = "fix that interpreter, or name another as `python` under [suites.deepep]";
        found.push(host.unknown("the Python packages", why).fix(fix));
    }
    let major = |release: &str| version(release).first().copied();
    let torch = software.installed().and_then(|installed| installed.torch_cuda.as_deref());
    let toolkit = software.toolkit.as_deref();
    if let (Some(torch), Some(toolkit)) = (torch, toolkit)
        && major(torch) != major(toolkit)
    {
        let evidence = format!("torch was built for CUDA {torch}, but nvcc is {toolkit}");
        let index = format!("https://download.pytorch.org/whl/cu{}", toolkit.replace('.', ""));
        let fix = format!("install torch with `--index-url {index}`");
        found.push(host.finding(Code::TOOLKIT_MISMATCH, evidence).fix(fix));
    }
    if torch.or(toolkit).is_none() {
        return Gap::not_applicable("it has neither torch nor a CUDA toolkit");
    }
    host.needs_gpus()?;
    let Some(Ok(DriverStatus::Working { cuda: Some(newest), .. })) = host.read.driver else {
        return Gap::not_run("the driver did not say which CUDA it runs");
    };
    let (newest, minor) = (u64::from(newest.unsigned_abs()) / 1000, newest % 1000 / 10);
    for (what, release) in [("torch was built for", torch), ("the toolkit is", toolkit)] {
        if let Some(release) = release.filter(|release| major(release) > Some(newest)) {
            let evidence = format!("{what} CUDA {release}; the driver runs up to {newest}.{minor}");
            found.push(host.finding(Code::CUDA_TOO_NEW, evidence));
        }
    }
    Ok(())
}
