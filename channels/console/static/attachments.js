// Files that are attached and not sent yet. An attachment is `{id, fileName, mimeType}`, and its bytes are here.

import { newId } from "./connection.js";
import { report } from "./feedback.js";
import { thisTab } from "./storage.js";

const FILE_MEGABYTES = 16;

// Files must leave room for the text of drafts and unsent messages.
const STORED_CHARACTERS = 2_000_000;

const contents = new Map();

/** Returns at once, so that a message can be sent while its file is still being read. */
export function attach(file) {
  if (file.size === 0) throw new Error(`${file.name} is empty, so it was not attached.`);
  if (file.size > FILE_MEGABYTES * 1024 * 1024) {
    throw new Error(`${file.name} is larger than ${FILE_MEGABYTES} MiB. Attach a smaller file.`);
  }

  const id = newId();
  contents.set(id, base64Of(file));
  contents
    .get(id)
    .then((data) => contents.has(id) && thisTab.keep(`file.${id}`, data, STORED_CHARACTERS), report);
  return { id, fileName: file.name, mimeType: file.type };
}

/** Why an attachment cannot be sent, or "". */
export function lossOf({ id, fileName }) {
  if (contents.has(id) || thisTab.get(`file.${id}`)) return "";
  return `${fileName} was too large to keep across the reload. Attach it again.`;
}

/** As `chat.send` takes it. */
export async function withContent(attachment) {
  const { id, fileName, mimeType } = attachment;
  if (lossOf(attachment)) throw new Error(lossOf(attachment));
  return { fileName, mimeType, content: (await contents.get(id)) ?? thisTab.get(`file.${id}`) };
}

export function release({ id }) {
  contents.delete(id);
  thisTab.keep(`file.${id}`, null);
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} could not be read: ${reader.error.message}`));
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.readAsDataURL(file);
  });
}
