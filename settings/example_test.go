package settings_test

import (
	"fmt"
	"log"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/settings"
)

// Each source changes only what it names, so the later one wins.
func Example() {
	var config admission.Config
	if err := settings.FromJSON([]byte(`{"mode": "observe", "max_wait": "250ms"}`), &config); err != nil {
		log.Fatal(err)
	}
	if err := settings.FromEnv("SHOP_ADMISSION", &config); err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Mode, config.MaxWait)

	fmt.Println(settings.FromJSON([]byte(`{"max_wait": 250}`), &config))
	// Output:
	// observe 250ms
	// settings: max_wait is "250": a duration needs a unit, as in "250ms" or "2s"
}
