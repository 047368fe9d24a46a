// What the browser keeps. Storage may be full or switched off, and the console works without it.

class Shelf {
  #open;
  #unsaved = new Set();
  #isClosed = false;

  constructor(open) {
    this.#open = open;
    addEventListener("beforeunload", (event) => this.#unsaved.size && event.preventDefault());
  }

  get(name) {
    try {
      return JSON.parse(this.#open().getItem(`turnkeep.${name}`));
    } catch {
      return null;
    }
  }

  /** Null or "" removes it. Returns whether that worked. `room` is how full the storage may become. */
  set(name, value, room = Infinity) {
    try {
      const [storage, text] = [this.#open(), JSON.stringify(value)];
      if (this.#isClosed || (room < Infinity && (Object.values(storage).join("") + text).length > room))
        return false;

      if (value) storage.setItem(`turnkeep.${name}`, text);
      else storage.removeItem(`turnkeep.${name}`);
      return true;
    } catch {
      return false;
    }
  }

  /** For a person's own work: if it cannot be stored, the browser asks before it leaves the page. */
  keep(name, value, room) {
    if (this.set(name, value, room) || !value || this.#isClosed) this.#unsaved.delete(name);
    else this.#unsaved.add(name);
  }

  /** Empties it, and takes nothing more from this page. */
  close() {
    this.#isClosed = true;
    this.#unsaved.clear();
    try {
      this.#open().clear();
    } catch {
      // Then nothing was kept either.
    }
  }
}

export const thisTab = new Shelf(() => sessionStorage);
export const thisDevice = new Shelf(() => localStorage);
