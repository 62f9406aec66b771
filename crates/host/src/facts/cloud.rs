//! Whose machine this is, by what the image and the firmware say.

use std::path::Path;

use super::sysfs;

const AZURE_ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";

pub fn read(root: &Path) -> Option<String> {
    let [tag, vendor] = ["chassis_asset_tag", "sys_vendor"].map(|name| firmware(root, name));
    name(root.join("etc/crusoe").is_dir(), tag.as_deref(), vendor.as_deref())
}

pub fn name(has_crusoe_folder: bool, tag: Option<&str>, vendor: Option<&str>) -> Option<String> {
    let name = match (tag, vendor) {
        _ if has_crusoe_folder => "crusoe",
        (Some("OracleCloud.com"), _) => "oracle",
        (Some(AZURE_ASSET_TAG), _) => "azure",
        (_, Some("Amazon EC2")) => "aws",
        _ => return None,
    };
    Some(name.into())
}

/// As in `DGXH100` or `p5.48xlarge`.
pub fn product(root: &Path) -> Option<String> {
    firmware(root, "product_name")
}

fn firmware(root: &Path, name: &str) -> Option<String> {
    sysfs::text(root.join("sys/class/dmi/id").join(name))
}
